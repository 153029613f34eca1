#include "actors/placement/totals.h"

#include "actors/placement/footprint.h"

size_t plan_gpu_resident(const Plan *plan, int gpu)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++)
        for (int replica = 0; replica < plan_replicas(plan, role); replica++)
            if (seat_gpu(plan, role, replica) == gpu)
                bytes += seat_bytes(plan, role, replica) - seat_room(plan, role, replica);
    return bytes;
}

size_t plan_gpu_peak(const Plan *plan, int gpu)
{
    size_t largest = 0;
    for (Role role = 0; role < N_ROLES; role++)
        largest = MAX(largest, largest_room_on(plan, role, gpu));
    return plan_gpu_resident(plan, gpu) + largest;
}

size_t plan_host_peak(const Plan *plan)
{
    size_t bytes = footprint_of_scheduler(plan->inputs);
    for (Role role = 0; role < N_ROLES; role++)
        for (int replica = 0; replica < plan_replicas(plan, role); replica++)
            bytes += plan_gpu(plan, role) == HOST ? seat_bytes(plan, role, replica)
                                                  : seat_host_bytes(plan, role, replica);
    return bytes;
}

size_t plan_host_certain(const Plan *plan)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        for (int replica = 0; replica < plan_replicas(plan, role); replica++) {
            Footprint m = seat_memory(plan, role, replica);
            bytes += plan_gpu(plan, role) == HOST
                         ? m.state + m.published + m.lent
                         : seat_host_bytes(plan, role, replica) - m.host_process;
        }
    }
    return bytes;
}

size_t plan_peak(const Plan *plan, int place)
{
    return place == HOST ? plan_host_peak(plan) : plan_gpu_peak(plan, place);
}

size_t plan_budget(const Plan *plan, int place)
{
    return place == HOST ? host_memory_bytes() : machine_gpu_budget(plan->machine, place);
}
