/* The nodes and GPUs that dispatch knows, and what each actor's ranks need of them together. */
#include <stdlib.h>

#include "actors/cluster/dispatch_state.h"
#include "base/memory.h"

static Node *node_for(Dispatch *d, int number)
{
    Node *node = SLIST_FIRST(&d->nodes);
    while (node && node->number != number)
        node = SLIST_NEXT(node, in_dispatch);
    if (!node) {
        node = NEW(Node, 1);
        node->number = number;
        SLIST_INSERT_HEAD(&d->nodes, node, in_dispatch);
    }
    return node;
}

static Gpu *gpu_for(Dispatch *d, const Needs *rank)
{
    Gpu *gpu = SLIST_FIRST(&d->gpus);
    while (gpu && (gpu->node != rank->node || gpu->number != rank->gpu))
        gpu = SLIST_NEXT(gpu, in_dispatch);
    if (!gpu) {
        gpu = NEW(Gpu, 1);
        *gpu = (Gpu){.node = rank->node, .number = rank->gpu};
        TAILQ_INIT(&gpu->holders);
        SLIST_INSERT_HEAD(&d->gpus, gpu, in_dispatch);
    }
    return gpu;
}

/* One that wants more than there are runs alone. */
static void add_cores(Dispatch *d, Member *m, const Needs *rank)
{
    Node *node = node_for(d, rank->node);
    int i = 0;
    while (i < m->n_nodes && m->nodes[i].node != node)
        i++;
    m->n_nodes = MAX(m->n_nodes, i + 1);
    m->nodes[i] = (NodeUse){node, MIN(m->nodes[i].cores + rank->cores, d->limits.cores)};
}

static void add_gpu(Dispatch *d, Member *m, const Needs *rank)
{
    Gpu *gpu = gpu_for(d, rank);
    int i = 0;
    while (i < m->n_gpus && m->gpus[i].gpu != gpu)
        i++;
    m->n_gpus = MAX(m->n_gpus, i + 1);
    m->gpus[i] = (GpuUse){m, gpu, m->gpus[i].room + rank->room};
    m->moved = MAX(m->moved, rank->moved);
    gpu->shared_room = rank->shared_room;
    d->changed = true;
}

void needs_record(Dispatch *d, Member *m, const Needs *ranks, int n_ranks)
{
    m->nodes = NEW(NodeUse, n_ranks);
    m->gpus = NEW(GpuUse, n_ranks);
    for (const Needs *rank = ranks; rank < ranks + n_ranks; rank++) {
        if (rank->cores)
            add_cores(d, m, rank);
        if (rank->on_gpu)
            add_gpu(d, m, rank);
    }
}

bool needs_are_alike(const Member *a, const Member *b)
{
    bool alike = a->n_nodes == b->n_nodes && a->n_gpus == b->n_gpus;
    for (int i = 0; i < a->n_nodes && alike; i++)
        alike = a->nodes[i].node == b->nodes[i].node && a->nodes[i].cores == b->nodes[i].cores;
    for (int i = 0; i < a->n_gpus && alike; i++)
        alike = a->gpus[i].gpu == b->gpus[i].gpu && a->gpus[i].room == b->gpus[i].room;
    return alike;
}

void needs_free(Member *m)
{
    free(m->nodes);
    free(m->gpus);
}

void needs_destroy(Dispatch *d)
{
    for (Node *node = SLIST_FIRST(&d->nodes), *next; node; node = next) {
        next = SLIST_NEXT(node, in_dispatch);
        free(node);
    }
    for (Gpu *gpu = SLIST_FIRST(&d->gpus), *next; gpu; gpu = next) {
        next = SLIST_NEXT(gpu, in_dispatch);
        free(gpu);
    }
}
