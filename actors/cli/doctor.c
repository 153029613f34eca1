#include <curl/curl.h>
#include <errno.h>
#include <math.h>
#include <oniguruma.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

#include "actors/cli/commands.h"
#include "actors/cli/rows.h"
#include "base/json.h"
#include "base/log.h"
#include "kernels/check/check.h"
#include "kernels/collectives.h"
#include "kernels/gpus.h"

static const char HELP[] =
    "Usage: troupe doctor [--quick] [--device NAME] [--precision NAME] [--case NAME] [--json]\n\n"
    "Lists devices and libraries, names what is missing, and checks every kernel of each device\n"
    "against the reference.\n\n"
    "  --quick           Fewer and smaller trials\n"
    "  --device NAME     Only cpu, or only cuda, which then must be present\n"
    "  --precision NAME  Only fp32, bf16 or fp16\n"
    "  --case NAME       Only this case, without the list of devices and libraries\n"
    "  --json            One JSON object a line\n\n"
    "A line gives a case's worst error, beyond the rounding of the result, as a share of its\n"
    "bound. The exit status is 1 if a check fails, or if there are GPUs and none can be used.\n\n"
    "Cases:";

static const char *const PRECISIONS[] = {[F32] = "fp32", [BF16] = "bf16", [F16] = "fp16"};

typedef struct {
    const char *device, *precision, *only_case;
    bool quick, json;
    int passed, failed;
    bool gpu_failed; /* CUDA refuses a process all work after a kernel's fault. */
} Doctor;

static bool wants(const char *choice, const char *name)
{
    return !choice || string_is(choice, name);
}

static Status check_choices(const Doctor *d, Error *err)
{
    if (!wants(d->device, "cpu") && !wants(d->device, "cuda"))
        return bad_input(err, "--device must be cpu or cuda, not \"%s\"", d->device);
    bool known = false;
    for (size_t i = 0; i < LENGTH(PRECISIONS); i++)
        known |= wants(d->precision, PRECISIONS[i]);
    if (!known)
        return bad_input(err, "--precision must be fp32, bf16 or fp16, not \"%s\"", d->precision);
    for (const Case *c = KERNEL_CASES; c->name; c++)
        if (wants(d->only_case, c->name))
            return OK;
    return bad_input(err, "unknown case \"%s\"; `troupe doctor --help` lists them", d->only_case);
}

/* Takes over `detail`. */
static Status list_item(const Doctor *d, const char *kind, const char *name, char *detail,
                        Error *err)
{
    Status status = OK;
    if (d->json) {
        status = print_json_line(
            json_pack("{ssso}", kind, name, "detail", json_from_string(detail)), err);
    } else {
        printf("%-8s %-12s %s\n", kind, name, detail);
    }
    free(detail);
    return status;
}

static char *cuda_version(int number)
{
    return string_format("%d.%d", number / 1000, number % 1000 / 10);
}

/* Only sharded actors need these, so a missing one is no failure. */
static Status list_collectives(const Doctor *d, const char *name, const Kernels *kernels,
                               Error *err)
{
    const Collectives *collectives;
    Error problem;
    if (collectives_find(&collectives, kernels, &problem))
        return list_item(d, "missing", name, string_copy(problem.message), err);
    return list_item(d, "library", name, string_copy(collectives->name), err);
}

static Status list_gpus(const Doctor *d, const Gpus *gpus, Error *err)
{
    if (!gpus->kernels)
        return list_item(d, "missing", "cuda", string_copy(gpus->problem.message), err);
    const GpuList *list = &gpus->list;
    TRY(list_item(d, "library", "CUDA module", string_copy(gpus->module), err));
    TRY(list_item(d, "library", "CUDA driver", cuda_version(list->driver), err));
    TRY(list_item(d, "library", "CUDA runtime", cuda_version(list->runtime), err));
    TRY(list_item(d, "library", "cuBLASLt",
                  string_format("%d.%d.%d", list->cublas / 10000, list->cublas / 100 % 100,
                                list->cublas % 100),
                  err));
    TRY(list_collectives(d, "NCCL", gpus->kernels, err));
    for (int i = 0; i < list->count; i++) {
        const GpuInfo *gpu = &list->gpus[i];
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", i);
        TRY(list_item(d, "device", name,
                      string_format("%s, %.1f GB, compute capability %d.%d%s", gpu->name,
                                    (double)gpu->bytes / 1e9, gpu->major, gpu->minor,
                                    gpu->major < OLDEST_GPU_MAJOR ? ", which is too old" : ""),
                      err));
    }
    return OK;
}

static Status list_machine(const Doctor *d, const Kernels *cpu, const Gpus *gpus, Error *err)
{
    int major, minor, patch;
    zmq_version(&major, &minor, &patch);
    TRY(list_item(d, "program", "troupe", string_copy(TROUPE_VERSION), err));
    TRY(list_item(d, "library", "ZeroMQ", string_format("%d.%d.%d", major, minor, patch), err));
    TRY(list_item(d, "library", "curl", string_copy(curl_version_info(CURLVERSION_NOW)->version),
                  err));
    TRY(list_item(d, "library", "Jansson", string_copy(jansson_version_str()), err));
    TRY(list_item(d, "library", "Oniguruma", string_copy(onig_version()), err));
    if (wants(d->device, "cpu"))
        TRY(list_collectives(d, "MPI", cpu, err));
    if (gpus)
        TRY(list_gpus(d, gpus, err));
    return list_item(d, "device", "cpu",
                     string_format("%d cores, %s kernels", available_cores(), cpu->name), err);
}

static Status print_verdict(const Doctor *d, const char *device, DType dtype, const Case *c,
                            const Verdict *v, double seconds, Error *err)
{
    bool passed = !v->failures.length;
    if (d->json)
        return print_json_line(json_pack("{sssssssbsisiso?ss?sfso}", "device", device, "precision",
                                         PRECISIONS[dtype], "case", c->name, "passed", passed,
                                         "seeds", v->seeds, "failed_seeds", v->failed_seeds,
                                         "worst", json_real(v->worst), "worst_output",
                                         v->worst_output, "seconds", seconds, "failures",
                                         json_from_text(&v->failures)),
                               err);
    printf("%-6s %s %-16s %-4s %2d/%-2d seeds %5.1f s  ", device, PRECISIONS[dtype], c->name,
           passed ? "ok" : "FAIL", v->seeds - v->failed_seeds, v->seeds, seconds);
    if (v->worst_output)
        printf("%.2g of the bound in %s\n", v->worst, v->worst_output);
    else
        puts(passed ? "exact" : "");
    fputs(passed ? "" : v->failures.data, stdout);
    return OK;
}

static Status check(Doctor *d, const char *device, DeviceSpec spec, const Case *c, bool real_gpu,
                    Error *err)
{
    double start = clock_seconds();
    Verdict verdict = case_check(c, spec, (Effort){d->quick, real_gpu && !d->quick});
    Status status = print_verdict(d, device, spec.dtype, c, &verdict, clock_seconds() - start, err);
    fflush(stdout);
    *(verdict.failures.length ? &d->failed : &d->passed) += 1;
    d->gpu_failed |= verdict.device_failed && !string_is(device, "cpu");
    text_free(&verdict.failures);
    return status;
}

static Status check_in_new_process(Doctor *d, DType dtype, const Case *c, Error *err)
{
    const char *words[11] = {"troupe",      "doctor",          "--device", "cuda",
                             "--precision", PRECISIONS[dtype], "--case",   c->name};
    int n = 8, result = 0;
    if (d->quick)
        words[n++] = "--quick";
    if (d->json)
        words[n] = "--json";
    pid_t child;
    errno = posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char **)words, environ);
    if (errno || waitpid(child, &result, 0) < 0)
        return failure(err, "cannot go on in a new process: %s", strerror(errno));
    if (WIFSIGNALED(result))
        log_error("%s in %s ended with signal %d", c->name, PRECISIONS[dtype], WTERMSIG(result));
    *(result ? &d->failed : &d->passed) += 1;
    return OK;
}

static Status check_gpus(Doctor *d, const Gpus *gpus, DType dtype, const Case *c, Error *err)
{
    if (d->gpu_failed)
        return check_in_new_process(d, dtype, c, err);
    for (int i = 0; i < gpus->list.count && !d->gpu_failed; i++) {
        if (gpus->list.gpus[i].major < OLDEST_GPU_MAJOR)
            continue;
        char name[32];
        snprintf(name, sizeof name, "cuda:%d", i);
        TRY(check(d, name, (DeviceSpec){gpus->kernels, dtype, .gpu = i}, c,
                  !strcasestr(gpus->list.gpus[i].name, "emulated"), err));
    }
    return OK;
}

static Status check_all(Doctor *d, const Kernels *cpu, const Gpus *gpus, Error *err)
{
    for (DType dtype = F32; kernels_compute_in(cpu, dtype) && wants(d->device, "cpu"); dtype++)
        for (const Case *c = KERNEL_CASES; c->name && wants(d->precision, PRECISIONS[dtype]); c++)
            if (wants(d->only_case, c->name) && case_applies(c, cpu))
                TRY(check(d, "cpu", (DeviceSpec){cpu, dtype}, c, false, err));
    for (DType dtype = F32; dtype <= F16 && gpus && gpus->kernels; dtype++)
        for (const Case *c = KERNEL_CASES; c->name && wants(d->precision, PRECISIONS[dtype]); c++)
            if (wants(d->only_case, c->name) && case_applies(c, gpus->kernels))
                TRY(check_gpus(d, gpus, dtype, c, err));
    return OK;
}

static Status require_gpu(const Gpus *gpus, Error *err)
{
    if (!gpus->kernels)
        return failure(err, "no GPU can be used: %s", gpus->problem.message);
    for (int i = 0; i < gpus->list.count; i++)
        if (gpus->list.gpus[i].major >= OLDEST_GPU_MAJOR)
            return OK;
    return failure(err, "no GPU can be used: compute capability %d.0 or newer is needed",
                   OLDEST_GPU_MAJOR);
}

static void print_help(void)
{
    fputs(HELP, stdout);
    for (int i = 0; KERNEL_CASES[i].name; i++)
        printf("%s%s", i % 8 ? " " : "\n  ", KERNEL_CASES[i].name);
    putchar('\n');
}

Status command_doctor(int argc, char **argv, Error *err)
{
    Doctor d = {0};
    const Flag flags[] = {
        {.name = "--quick", .is_set = &d.quick},        {.name = "--device", .value = &d.device},
        {.name = "--precision", .value = &d.precision}, {.name = "--case", .value = &d.only_case},
        {.name = "--json", .is_set = &d.json},          {0}};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &(Usage){.command = "doctor", .flags = flags}, argc, argv,
                        err));
    if (arguments.help) {
        print_help();
        return OK;
    }
    if (arguments.operand)
        return bad_input(err, "unexpected argument \"%s\"; see `troupe doctor --help`",
                         arguments.operand);
    TRY(check_choices(&d, err));
    const Kernels *cpu;
    TRY(cpu_kernels(&cpu, err));
    const Gpus *gpus = wants(d.device, "cuda") ? gpus_find() : NULL;
    if (!d.only_case)
        TRY(list_machine(&d, cpu, gpus, err));
    if (gpus && d.device)
        TRY(require_gpu(gpus, err));
    TRY(check_all(&d, cpu, gpus, err));
    if (d.failed)
        return failure(err, "%d of %d checks failed", d.failed, d.failed + d.passed);
    if (gpus && gpus->expected)
        TRY(require_gpu(gpus, err));
    if (!d.passed)
        return bad_input(err, "nothing was checked: fp16 and the sleep case need a GPU");
    if (!d.only_case)
        log_info("all %d checks passed", d.passed);
    return OK;
}
