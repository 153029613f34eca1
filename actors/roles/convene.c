#include "actors/roles/convene.h"

#include <string.h>

#include "base/log.h"
#include "kernels/gpus.h"

Status convene_find(const Collectives **out, bool on_gpu, Error *err)
{
    const Kernels *kernels;
    if (!on_gpu)
        TRY(cpu_kernels(&kernels, err));
    else if (!(kernels = gpus_find()->kernels))
        return bad_input(err, "%s", gpus_find()->problem.message);
    return collectives_find(out, kernels, err);
}

Status convene_make_id(const Message *request, Message *reply, Error *err)
{
    const Collectives *collectives;
    WorldId id;
    TRY(convene_find(&collectives, request->on_gpu, err));
    if (request->rank > 0)
        return OK;
    TRY(collectives->make_id(&id, err));
    reply->world_id = text_from((const char *)id.bytes, sizeof id.bytes);
    return OK;
}

Status convene_join(Actor *actor, const Message *load, Error *err)
{
    Parallel layout = actor->placement.parallel;
    const Config *config = &actor->config;
    /* The scheduler's deadlines come first, as it can tell which rank is at fault. */
    WorldSpec spec = {.rank = load->rank,
                      .size = parallel_ranks(layout),
                      .timeout =
                          2 * config->cluster.stall_timeout + config->cluster.heartbeat_timeout};
    if (spec.size == 1)
        return OK;
    if (load->rank >= spec.size || load->world_id.length != sizeof spec.id.bytes)
        return failure(err, "was not told its place among %d ranks", spec.size);
    memcpy(spec.id.bytes, load->world_id.data, sizeof spec.id.bytes);
    const Collectives *collectives;
    TRY(collectives_find(&collectives, actor->device->kernels, err));
    Status status = mesh_join(&actor->mesh, collectives, actor->device, layout, &spec, err);
    actor->out_of_step = status == FAILED;
    if (status == OK)
        log_info("rank %d of %d, joined by %s", spec.rank, spec.size, collectives->name);
    return status;
}
