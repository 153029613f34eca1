#include "actors/telemetry/system.h"

#include <dlfcn.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernels/device.h"

static const double MEGABYTE = 1 << 20;
enum { MAX_PROC_BYTES = 1 << 20 };

/* The driver's management library. Each call returns 0 if it worked. */
typedef struct {
    void *library;
    int (*init)(void), (*shutdown)(void);
    int (*device)(unsigned index, void **device);
    int (*utilization)(void *device, unsigned compute_and_memory[2]);
    int (*memory)(void *device, unsigned long long total_free_used[3]);
    int (*temperature)(void *device, int sensor, unsigned *celsius);
    int (*power)(void *device, unsigned *milliwatts);
} Nvml;

typedef struct {
    double cpu_seconds, resident_bytes, threads;
} Processes;

struct System {
    char *folder;
    Nvml nvml;
    double read_at, cpu_seconds;
};

static Nvml nvml_open(void)
{
    Nvml n = {dlopen("libnvidia-ml.so.1", RTLD_NOW)};
    if (!n.library)
        return n;
    if ((n.init = dlsym(n.library, "nvmlInit_v2")) &&
        (n.shutdown = dlsym(n.library, "nvmlShutdown")) &&
        (n.device = dlsym(n.library, "nvmlDeviceGetHandleByIndex_v2")) &&
        (n.utilization = dlsym(n.library, "nvmlDeviceGetUtilizationRates")) &&
        (n.memory = dlsym(n.library, "nvmlDeviceGetMemoryInfo")) &&
        (n.temperature = dlsym(n.library, "nvmlDeviceGetTemperature")) &&
        (n.power = dlsym(n.library, "nvmlDeviceGetPowerUsage")) && n.init() == 0)
        return n;
    dlclose(n.library);
    return (Nvml){0};
}

typedef struct {
    long pid, parent;
    Processes own;
} Process;

static Process read_process(const char *stat)
{
    /* Fields of /proc/PID/stat, numbered as in proc(5). The second, a name, may hold anything. */
    enum { PARENT = 4, USER_TICKS = 14, SYSTEM_TICKS = 15, THREADS = 20, RESIDENT_PAGES = 24 };
    double fields[RESIDENT_PAGES + 1] = {0};
    const char *at = strrchr(stat, ')');
    for (int i = 3; i <= RESIDENT_PAGES && at && (at = strchr(at, ' ')); i++)
        fields[i] = strtod(++at, NULL);
    Processes own = {(fields[USER_TICKS] + fields[SYSTEM_TICKS]) / (double)sysconf(_SC_CLK_TCK),
                     fields[RESIDENT_PAGES] * (double)sysconf(_SC_PAGESIZE), fields[THREADS]};
    return (Process){strtol(stat, NULL, 10), (long)fields[PARENT], own};
}

/* The scheduler and its descendants, which are moved to the front as they are found. */
static Processes sum_family(Process *all, size_t n)
{
    Processes sum = {0};
    size_t n_found = 0;
    for (size_t turn = 0; turn <= n_found; turn++) {
        for (size_t i = n_found; i < n; i++) {
            Process found = all[i];
            if (turn ? found.parent != all[turn - 1].pid : found.pid != getpid())
                continue;
            all[i] = all[n_found];
            all[n_found++] = found;
            sum.cpu_seconds += found.own.cpu_seconds;
            sum.resident_bytes += found.own.resident_bytes;
            sum.threads += found.own.threads;
        }
    }
    return sum;
}

static Processes read_processes(void)
{
    glob_t found = {0};
    glob("/proc/[0-9]*/stat", GLOB_NOSORT, NULL, &found);
    Process *all = NEW(Process, found.gl_pathc + 1);
    size_t n = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Text stat;
        if (file_read(found.gl_pathv[i], MAX_PROC_BYTES, &stat, &(Error){0}))
            continue;
        all[n++] = read_process(stat.data);
        text_free(&stat);
    }
    Processes sum = sum_family(all, n);
    free(all);
    globfree(&found);
    return sum;
}

System *system_open(const char *folder)
{
    System *system = NEW(System, 1);
    *system =
        (System){string_copy(folder), nvml_open(), clock_seconds(), read_processes().cpu_seconds};
    return system;
}

void system_close(System *system)
{
    if (!system)
        return;
    if (system->nvml.library) {
        system->nvml.shutdown();
        dlclose(system->nvml.library);
    }
    free(system->folder);
    free(system);
}

static void put(json_t *readings, const char *name, double value)
{
    if (isfinite(value))
        json_object_set_new(readings, name, json_real(value));
}

static void put_gpu(json_t *readings, unsigned gpu, const char *name, double value)
{
    char key[64];
    snprintf(key, sizeof key, "gpu.%u.%s", gpu, name);
    put(readings, key, value);
}

static void read_gpus(const Nvml *nvml, json_t *readings)
{
    void *device;
    for (unsigned gpu = 0; nvml->library && nvml->device(gpu, &device) == 0; gpu++) {
        unsigned busy[2], value;
        unsigned long long bytes[3];
        if (nvml->utilization(device, busy) == 0) {
            put_gpu(readings, gpu, "gpu", busy[0]);
            put_gpu(readings, gpu, "memory", busy[1]);
        }
        if (nvml->memory(device, bytes) == 0) {
            put_gpu(readings, gpu, "memoryAllocated", 100 * (double)bytes[2] / (double)bytes[0]);
            put_gpu(readings, gpu, "memoryAllocatedBytes", (double)bytes[2]);
        }
        if (nvml->temperature(device, 0, &value) == 0)
            put_gpu(readings, gpu, "temp", value);
        if (nvml->power(device, &value) == 0)
            put_gpu(readings, gpu, "powerWatts", value / 1e3);
    }
}

static double meminfo_bytes(const Text *meminfo, const char *label)
{
    const char *at = strstr(meminfo->data, label);
    return at ? 1024 * strtod(at + strlen(label), NULL) : NAN;
}

static void read_memory(double resident_bytes, json_t *readings)
{
    put(readings, "proc.memory.rssMB", resident_bytes / MEGABYTE);
    Text meminfo;
    if (file_read("/proc/meminfo", MAX_PROC_BYTES, &meminfo, &(Error){0}))
        return;
    double total = meminfo_bytes(&meminfo, "MemTotal:"),
           available = meminfo_bytes(&meminfo, "MemAvailable:");
    put(readings, "proc.memory.percent", 100 * resident_bytes / total);
    put(readings, "proc.memory.availableMB", available / MEGABYTE);
    put(readings, "memory_percent", 100 * (1 - available / total));
    text_free(&meminfo);
}

static void read_disk(const char *folder, json_t *readings)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return;
    double used = (double)(disk.f_blocks - disk.f_bfree);
    put(readings, "disk.output.usagePercent", 100 * used / (used + (double)disk.f_bavail));
    put(readings, "disk.output.usageGB", used * (double)disk.f_frsize / MEGABYTE / 1024);
}

json_t *system_read(System *system)
{
    json_t *readings = json_object();
    Processes run = read_processes();
    double now = clock_seconds(), busy = run.cpu_seconds - system->cpu_seconds;
    if (busy >= 0) /* A process that has ended takes its seconds with it. */
        put(readings, "cpu", fmin(100 * busy / (now - system->read_at) / available_cores(), 100));
    system->read_at = now;
    system->cpu_seconds = run.cpu_seconds;
    put(readings, "proc.cpu.threads", run.threads);
    read_memory(run.resident_bytes, readings);
    read_disk(system->folder, readings);
    read_gpus(&system->nvml, readings);
    return readings;
}
