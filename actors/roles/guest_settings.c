#include "actors/roles/guest_settings.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/config/values.h"
#include "actors/roles/hardware.h"
#include "actors/roles/role.h"
#include "base/spelling.h"
#include "engines/store/hub.h"

/* The last two are a generator's. */
static const char *const KEYS[] = {"model",         "threads",     "devices",
                                   "device",        "precision",   "micro_batch_tokens",
                                   "max_sequences", "cache_tokens"};

static char *without_prefix(char *override, Role role)
{
    size_t length = strlen(role_name(role));
    bool has_prefix = starts_with(override, role_name(role)) && override[length] == '.';
    return has_prefix ? override + length + 1 : override;
}

static Status check_key(const char *override, Role role, Error *err)
{
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)strcspn(override, "="), override);
    Suggestion suggestion = {.typed = key};
    for (size_t i = 0; i < LENGTH(KEYS) - (role == GENERATOR ? 0 : 2); i++) {
        if (string_is(key, KEYS[i]))
            return OK;
        suggestion_offer(&suggestion, KEYS[i]);
    }
    if (suggestion.nearest[0])
        return bad_input(err, "unknown key %s; did you mean %s?", key, suggestion.nearest);
    return bad_input(err,
                     "a %s that joins cannot set %s: it takes the run's settings, but for those "
                     "that `troupe actor --help` lists",
                     role_name(role), key);
}

static Status read_model(GuestSettings *out, const char *override, Error *err)
{
    KeyTable *table = key_table_create(KEYS_RUN);
    Key key = *key_find(table, "policy.model");
    snprintf(key.name, sizeof key.name, "model");
    Settings settings = {0};
    Config config = {0};
    Status status = settings_add_override(&settings, override, err);
    const Setting *setting = settings_find(&settings, key.name);
    if (status == OK && setting)
        status = value_read(&key, setting, &config, err);
    free(out->model);
    out->model = config.policy.model.name;
    settings_free(&settings);
    free(table);
    if (status == OK && (!out->model || !(is_folder(out->model) || is_hub_name(out->model))))
        return bad_input(err, "%s: no such folder, and not a Hub name (owner/model)", override);
    return status;
}

static Status parse(GuestSettings *out, Role role, char *const *overrides, int n_overrides,
                    char **placing, Error *err)
{
    int n_placing = 0;
    for (int i = 0; i < n_overrides; i++) {
        char *override = without_prefix(overrides[i], role);
        TRY(check_key(override, role, err));
        if (starts_with(override, "model="))
            TRY(read_model(out, override, err));
        else
            placing[n_placing++] = override;
    }
    Config config;
    TRY(config_for_command(&config, KEYS_GENERATE, placing, n_placing, err));
    out->placement = config.generator.placement;
    out->max_sequences = config.generator.max_sequences;
    out->cache_tokens = config.generator.cache_tokens;
    config_free(&config);
    return OK;
}

Status guest_settings_parse(GuestSettings *out, Role role, char *const *overrides, int n_overrides,
                            Error *err)
{
    *out = (GuestSettings){0};
    char **placing = NEW(char *, n_overrides + 1);
    Status status = parse(out, role, overrides, n_overrides, placing, err);
    free(placing);
    return status;
}

static Status check_same_numbers(const Placement *own, const Placement *run, Role role, Error *err)
{
    bool on_gpu = run->device == DEVICE_CUDA;
    if ((own->device != DEVICE_AUTO && own->device != run->device) ||
        (own->devices.count && !on_gpu))
        return bad_input(err,
                         "the run's %s computes on %s, and another device would give other "
                         "results; leave `device` and `devices` out",
                         role_name(role), on_gpu ? "a GPU" : "the CPU");
    if (own->precision != PRECISION_AUTO && own->precision != run->precision)
        return bad_input(err,
                         "the run's %s computes in %s, and another precision would give other "
                         "results; leave `precision` out",
                         role_name(role), precision_name(run->precision));
    return OK;
}

Status guest_settings_apply(const GuestSettings *settings, Role role, Config *config, Error *err)
{
    const Placement *own = &settings->placement;
    Placement *p = (Placement *)role_placement(config, role);
    TRY(check_same_numbers(own, p, role, err));
    p->threads = own->threads;
    p->devices = own->devices;
    p->offload = OFFLOAD_NONE;
    if (own->micro_batch_tokens != AUTO)
        p->micro_batch_tokens = own->micro_batch_tokens;
    if (settings->max_sequences != AUTO)
        config->generator.max_sequences = settings->max_sequences;
    if (settings->cache_tokens != AUTO)
        config->generator.cache_tokens = settings->cache_tokens;
    if (p->device != DEVICE_CUDA)
        return OK;
    Machine machine = {0};
    if (hardware_settle(p, "", &machine, err))
        return error_wrap(BAD_INPUT, err, "the run's %s computes on a GPU", role_name(role));
    if (!p->devices.count)
        p->devices = (GpuRange){machine_first_gpu(&machine), 1};
    return OK;
}

/* The ranks of a host take the GPUs that they name, or else those that they see, in turn. */
static Status choose_gpu(const Placement *own, Role role, int local_rank, Placement *p, Error *err)
{
    if (own->devices.count)
        p->devices = (GpuRange){gpu_range_at(&own->devices, local_rank), 1};
    Machine machine = {0};
    if (hardware_settle(p, "", &machine, err))
        return error_wrap(BAD_INPUT, err, "the run's %s computes on a GPU", role_name(role));
    if (!p->devices.count)
        p->devices = (GpuRange){local_rank % gpus_find()->list.count, 1};
    return OK;
}

Status guest_settings_apply_to_rank(const GuestSettings *settings, Role role, const Message *load,
                                    Placement *p, Error *err)
{
    const Placement *own = &settings->placement;
    TRY(check_same_numbers(own, p, role, err));
    if (settings->model || own->micro_batch_tokens != AUTO || settings->max_sequences != AUTO ||
        settings->cache_tokens != AUTO)
        return bad_input(err,
                         "the run has planned this %s, so it can set only threads and devices; "
                         "put the rest in the run's config",
                         role_name(role));
    if (own->threads != AUTO)
        p->threads = own->threads;
    /* Its starter may have bound it to its share already. */
    int share = (int)sysconf(_SC_NPROCESSORS_ONLN) / MAX(load->local_ranks, 1);
    if (p->threads == AUTO)
        p->threads = MAX(1, MIN(available_cores(), share));
    return p->device == DEVICE_CUDA ? choose_gpu(own, role, load->local_rank, p, err) : OK;
}

void guest_settings_free(GuestSettings *settings)
{
    free(settings->model);
}
