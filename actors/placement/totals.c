#include "actors/placement/totals.h"

#include "actors/placement/footprint.h"

size_t plan_gpu_resident(const Plan *plan, int card)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++)
        for (int seat = 0, seats = plan_seats(plan, role); seat < seats; seat++)
            if (seat_card(plan, role, seat) == card)
                bytes += seat_bytes(plan, role, seat) - seat_room(plan, role, seat);
    return bytes;
}

size_t plan_gpu_peak(const Plan *plan, int card)
{
    size_t largest = 0;
    for (Role role = 0; role < N_ROLES; role++)
        largest = MAX(largest, largest_room_on(plan, role, card));
    return plan_gpu_resident(plan, card) + largest;
}

size_t plan_host_peak(const Plan *plan, int node)
{
    size_t bytes = node ? 0 : footprint_of_scheduler(plan->inputs);
    for (Role role = 0; role < N_ROLES; role++)
        for (int seat = 0; seat < plan_seats(plan, role) && !plan->machine->unseen; seat++)
            if (seat_node(plan, role, seat) == node)
                bytes += plan_card(plan, role) == HOST ? seat_bytes(plan, role, seat)
                                                       : seat_host_bytes(plan, role, seat);
    return bytes;
}

size_t plan_host_certain(const Plan *plan, int node)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        for (int seat = 0; seat < plan_seats(plan, role) && !plan->machine->unseen; seat++) {
            if (seat_node(plan, role, seat) != node)
                continue;
            Footprint m = seat_memory(plan, role, seat);
            bytes += plan_card(plan, role) == HOST
                         ? m.state + m.published + m.lent
                         : seat_host_bytes(plan, role, seat) - m.host_process;
        }
    }
    return bytes;
}

int plan_fullest_node(const Plan *plan, size_t (*bytes)(const Plan *, int node))
{
    int fullest = 0;
    for (int node = 1; node < plan_nodes(plan); node++)
        if (bytes(plan, node) > bytes(plan, fullest))
            fullest = node;
    return fullest;
}

bool plan_fits_hosts(const Plan *plan)
{
    return plan->machine->imagined ||
           plan_host_certain(plan, plan_fullest_node(plan, plan_host_certain)) <=
               host_memory_bytes();
}

int plan_overfull_card(const Plan *plan)
{
    int worst = HOST;
    size_t most = 0;
    for (int i = 0; i < machine_cards(plan->machine); i++) {
        int card = machine_card(plan->machine, i);
        size_t peak = plan_gpu_peak(plan, card),
               missing = peak - MIN(peak, plan_budget(plan, card));
        if (missing > most) {
            worst = card;
            most = missing;
        }
    }
    return worst;
}

size_t plan_peak(const Plan *plan, int place)
{
    return place <= HOST ? plan_host_peak(plan, HOST - place) : plan_gpu_peak(plan, place);
}

size_t plan_budget(const Plan *plan, int place)
{
    return place <= HOST ? host_memory_bytes() : machine_gpu_budget(plan->machine, place);
}

PlaceName place_name(const Plan *plan, int place)
{
    PlaceName name = {"the host"};
    if (place > HOST && (plan_nodes(plan) > 1 || card_node(place)))
        snprintf(name.text, sizeof name.text, "GPU %d:%d", card_node(place), card_gpu(place));
    else if (place > HOST)
        snprintf(name.text, sizeof name.text, "GPU %d", place);
    else if (plan_nodes(plan) > 1)
        snprintf(name.text, sizeof name.text, "node %d", HOST - place);
    return name;
}
