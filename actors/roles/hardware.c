#include "actors/roles/hardware.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"

enum { MARGIN_PERCENT = 3, CPU_SEQUENCES = 64, GPU_SEQUENCES = 512 };
_Static_assert((int)MAX_GPUS <= (int)CARDS_A_NODE, "every GPU has a card");

void machine_imagine(Machine *out, int gpus, size_t bytes_each)
{
    *out = (Machine){.known = true, .imagined = true, .nodes = 1, .list.count = gpus};
    for (int i = 0; i < gpus; i++)
        out->list.gpus[i] = (GpuInfo){"assumed", bytes_each, OLDEST_GPU_MAJOR};
    error_set(&out->problem, "--gpus is 0");
}

int machine_cards(const Machine *machine)
{
    return machine->unseen ? 0 : machine->nodes * machine->list.count;
}

int machine_card(const Machine *machine, int index)
{
    return card_at(index / machine->list.count, index % machine->list.count);
}

const GpuInfo *machine_gpu(const Machine *machine, int card)
{
    return &machine->list.gpus[card_gpu(card)];
}

bool machine_can_use(const Machine *machine, int card)
{
    return card_gpu(card) < machine->list.count &&
           machine_gpu(machine, card)->major >= OLDEST_GPU_MAJOR;
}

int machine_usable_cards(const Machine *machine)
{
    int count = 0;
    for (int i = 0; i < machine_cards(machine); i++)
        count += machine_can_use(machine, machine_card(machine, i));
    return count;
}

int machine_first_gpu(const Machine *machine)
{
    for (int gpu = 0; gpu < machine->list.count; gpu++)
        if (machine_can_use(machine, gpu))
            return gpu;
    return -1;
}

size_t machine_gpu_budget(const Machine *machine, int card)
{
    return machine->unseen ? 0 : machine_gpu(machine, card)->bytes / 100 * (100 - MARGIN_PERCENT);
}

size_t host_memory_bytes(void)
{
    size_t bytes = size_product((size_t)sysconf(_SC_PHYS_PAGES), (size_t)sysconf(_SC_PAGESIZE));
    Text limit;
    Error absent;
    if (file_read("/sys/fs/cgroup/memory.max", 256, &limit, &absent) != OK)
        return bytes;
    size_t allowed = strtoull(limit.data, NULL, 10); /* 0 for "max". */
    text_free(&limit);
    return allowed ? MIN(allowed, bytes) : bytes;
}

static Status refuse_old(const Machine *machine, int gpu, Error *err)
{
    const GpuInfo *info = &machine->list.gpus[gpu];
    return bad_input(err, "GPU %d (%s) has compute capability %d.%d, and %d.0 or newer is needed",
                     gpu, info->name, info->major, info->minor, OLDEST_GPU_MAJOR);
}

static void look_at_host(Machine *machine)
{
    const Gpus *gpus = gpus_find();
    machine->known = true;
    machine->problem = gpus->problem;
    machine->must_warn = gpus->expected;
    if (gpus->kernels) {
        machine->list = gpus->list;
        refuse_old(machine, 0, &machine->problem); /* The only cause that is left. */
    }
}

static Status check_named_gpu(const Machine *machine, int card, Error *err)
{
    int count = machine->list.count, nodes = MAX(1, machine->nodes), gpu = card_gpu(card);
    if (card_node(card) >= nodes)
        return bad_input(err,
                         "there is no node %d; the run has %d, numbered from 0; more need "
                         "cluster.launcher=slurm or external, and `troupe check` takes --nodes",
                         card_node(card), nodes);
    if (gpu >= count)
        return bad_input(
            err,
            "there is no GPU %d; the machine has %d, numbered from 0; name one of those, or auto",
            gpu, count);
    return machine_can_use(machine, gpu) ? OK : refuse_old(machine, gpu, err);
}

static Status settle_device(Placement *p, const char *section, Machine *machine, Error *err)
{
    if (machine->unseen && (p->device == DEVICE_CUDA || p->devices.count)) {
        p->device = DEVICE_CUDA;
        return OK;
    }
    if (!machine->known)
        look_at_host(machine);
    if (machine_first_gpu(machine) >= 0) {
        p->device = DEVICE_CUDA;
        for (int i = 0; i < p->devices.count; i++)
            if (check_named_gpu(machine, gpu_range_at(&p->devices, i), err))
                return error_wrap(BAD_INPUT, err, "%sdevices", section);
        return OK;
    }
    if (p->device == DEVICE_CUDA || p->devices.count)
        return bad_input(err, "%s%s asks for a GPU, but %s", section,
                         p->device == DEVICE_CUDA ? "device" : "devices", machine->problem.message);
    if (machine->must_warn)
        log_warning("computing on the CPU, because %s (device=cpu says that this is meant)",
                    machine->problem.message);
    if (p->offload == OFFLOAD_IDLE || p->offload == OFFLOAD_OPTIMIZER)
        log_warning("not used on the CPU: %soffload", section);
    machine->must_warn = false;
    p->device = DEVICE_CPU;
    return OK;
}

Status hardware_settle(Placement *p, const char *section, Machine *machine, Error *err)
{
    bool cpu_by_choice = p->device == DEVICE_CPU;
    if (!cpu_by_choice)
        TRY(settle_device(p, section, machine, err));
    if (p->precision == PRECISION_AUTO)
        p->precision = p->device == DEVICE_CUDA ? PRECISION_BF16 : PRECISION_FP32;
    if (p->device == DEVICE_CUDA)
        return OK;
    p->offload = OFFLOAD_NONE;
    if (p->precision != PRECISION_FP16)
        return OK;
    return bad_input(
        err, "%sprecision: fp16 needs a GPU, but %s; on the CPU set %sprecision=fp32 or bf16",
        section, cpu_by_choice ? "the device is cpu" : machine->problem.message, section);
}

static DType dtype_of(const Placement *p)
{
    return p->precision == PRECISION_BF16 ? BF16 : p->precision == PRECISION_FP16 ? F16 : F32;
}

Status hardware_open(Device **out, const Placement *p, Error *err)
{
    DeviceSpec spec = {.dtype = dtype_of(p),
                       .threads = p->threads,
                       .gpu = card_gpu(p->devices.first),
                       .may_sleep = p->offload == OFFLOAD_IDLE};
    if (p->device != DEVICE_CUDA)
        TRY(cpu_kernels(&spec.kernels, err));
    else if (!(spec.kernels = gpus_find()->kernels))
        return bad_input(err, "%s", gpus_find()->problem.message);
    if (!kernels_compute_in(spec.kernels, spec.dtype))
        return bad_input(err,
                         "the %s kernels have no %s; unset TROUPE_KERNELS, or set precision=fp32",
                         spec.kernels->name, precision_name(p->precision));
    return device_open(out, spec, err);
}

Status hardware_open_shapes(Device **out, const Placement *p, Error *err)
{
    Kernels cuda = cuda_shapes();
    const Kernels *kernels = &cuda;
    if (p->device != DEVICE_CUDA)
        TRY(cpu_kernels(&kernels, err));
    *out = device_create_shapes(kernels, dtype_of(p));
    return OK;
}

int hardware_max_sequences(const Placement *p)
{
    return p->device == DEVICE_CUDA ? GPU_SEQUENCES : CPU_SEQUENCES;
}

Status hardware_advise(const Placement *p, Status status, Error *err)
{
    if (status != FAILED)
        return status;
    Error cause = *err;
    if (p->device != DEVICE_CUDA)
        return failure(err, "%s; lower micro_batch_tokens, or a generator's cache_tokens",
                       cause.message);
    return failure(
        err,
        "%s; if nvidia-smi shows other programs on GPU %d, stop them or name another "
        "GPU with `devices`; otherwise lower micro_batch_tokens, or a generator's cache_tokens",
        cause.message, card_gpu(p->devices.first));
}
