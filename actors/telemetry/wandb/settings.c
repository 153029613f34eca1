#include "actors/telemetry/wandb/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "actors/telemetry/wandb/hosts.h"
#include "actors/telemetry/wandb/saved.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "protocol/url.h"

enum { MAX_NAME = 128, MAX_TAG = 64, NEW_ID_LENGTH = 8, DEFAULT_REQUEST_TIMEOUT = 20 };
static const char OWN_ID[] = "wandb/run_id", PARENT_ID[] = "wandb/parent_id",
                  SAVED_ID[] = "wandb_run_id";
static const char SPACES[] = " \t\r\n";

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* A value pasted into a shell, or read from a Windows file, brings white space along. */
static json_t *trimmed(const char *text, size_t length)
{
    for (; length && strchr(SPACES, *text); length--)
        text++;
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    return length ? json_from_text(&(Text){(char *)text, length}) : NULL;
}

/* The caller frees the result, which is NULL if the variable is blank. */
static char *trimmed_variable(const char *name)
{
    const char *value = variable(name);
    json_t *string = value ? trimmed(value, strlen(value)) : NULL;
    char *copy = string_copy(json_string_value(string));
    json_decref(string);
    return copy;
}

/* The same, or else the setting in W&B's files, unless that is NULL. *source tells which. */
static char *variable_or_saved(const char *name, const char *setting, Path *source)
{
    char *value = trimmed_variable(name);
    Path file;
    if (value || !setting || !(value = wandb_saved_setting(setting, &file)))
        snprintf(source->text, sizeof source->text, "%s", name);
    else
        snprintf(source->text, sizeof source->text, "%s in %.1000s", setting, file.text);
    return value;
}

typedef struct {
    const char *word;
    int value;
} Choice;

/* Leaves *value alone if nothing is set. */
static Status read_choice(const char *name, const char *setting, const Choice *choices, int *value,
                          Error *err)
{
    Path source;
    char *word = variable_or_saved(name, setting, &source);
    const Choice *choice = choices;
    while (word && choice->word && strcasecmp(word, choice->word) != 0)
        choice++;
    Status status = OK;
    if (word && choice->word)
        *value = choice->value;
    else if (word)
        status = bad_input(err, "%s must be %s, %s or %s, not \"%s\"", source.text, choices[0].word,
                           choices[1].word, choices[2].word, word);
    if (status == OK && word && !string_is(source.text, name))
        log_info("W&B is %s, as %s says", word, source.text);
    free(word);
    return status;
}

static bool variable_is(const char *name, const char *word)
{
    return variable(name) && strcasecmp(variable(name), word) == 0;
}

static Status read_modes(WandbSettings *s, const WandbConfig *config, Error *err)
{
    static const Choice modes[] = {{"online", WANDB_ONLINE},     {"offline", WANDB_OFFLINE},
                                   {"disabled", WANDB_DISABLED}, {"dryrun", WANDB_OFFLINE},
                                   {"run", WANDB_ONLINE},        {0}};
    static const Choice resumes[] = {{"allow", WANDB_ALLOW}, {"must", WANDB_MUST},
                                     {"never", WANDB_NEVER}, {"auto", WANDB_ALLOW},
                                     {"true", WANDB_ALLOW},  {0}};
    int mode = variable_is("WANDB_DISABLED", "true") ? WANDB_DISABLED : WANDB_ONLINE,
        resume = WANDB_ALLOW;
    if (!config->mode && mode != WANDB_DISABLED)
        TRY(read_choice("WANDB_MODE", "mode", modes, &mode, err));
    if (!config->resume)
        TRY(read_choice("WANDB_RESUME", NULL, resumes, &resume, err));
    s->mode = config->mode ? config->mode : (WandbMode)mode;
    s->resume = config->resume ? config->resume : (WandbResume)resume;
    return OK;
}

static void read_field(json_t *run, const char *field, const char *setting, const char *name)
{
    const char *value = setting ? setting : variable(name);
    if (value)
        json_object_set_new(run, field, trimmed(value, strlen(value)));
}

static size_t count_characters(const char *text)
{
    size_t n = 0;
    for (; *text; text++)
        n += (*text & 0xC0) != 0x80;
    return n;
}

static Status read_tags(json_t *run, const StringList *listed, Error *err)
{
    json_t *tags = json_array();
    for (int i = 0; i < listed->n; i++)
        json_array_append_new(tags, json_string(listed->items[i]));
    for (const char *at = listed->n ? NULL : variable("WANDB_TAGS"); at && *at;) {
        size_t length = strcspn(at, ",");
        json_array_append_new(tags, trimmed(at, length));
        at += length + (at[length] == ',');
    }
    if (json_array_size(tags))
        json_object_set(run, "tags", tags);
    Status status = OK;
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (!json_string_length(json_array_get(tags, i)) ||
            count_characters(json_string_value(json_array_get(tags, i))) > MAX_TAG)
            status = bad_input(
                err, "logging.wandb.tags or WANDB_TAGS: tag %zu must have 1 to %d characters",
                i + 1, MAX_TAG);
    json_decref(tags);
    return status;
}

static Status check_name(const char *value, const char *source, const char *forbidden, Error *err)
{
    if (value && (strpbrk(value, forbidden) || count_characters(value) > MAX_NAME))
        return bad_input(err, "%s: W&B takes at most %d characters and none of %s, so not \"%s\"",
                         source, MAX_NAME, forbidden, value);
    return OK;
}

static Status check_id(const json_t *run, const char *source, Error *err)
{
    return check_name(json_member_string(run, "name"), source, ":;,#?/'", err);
}

/* Of the working directory, as with W&B's own client. */
static void read_commit(json_t *run)
{
    read_field(run, "commit", NULL, "WANDB_GIT_COMMIT");
    if (json_object_get(run, "commit") || variable_is("WANDB_DISABLE_GIT", "true"))
        return;
    FILE *git = popen("git rev-parse -q --verify HEAD 2>/dev/null", "re"); // NOLINT(cert-env33-c)
    char line[128];
    if (git && fgets(line, sizeof line, git))
        json_object_set_new(run, "commit", trimmed(line, strlen(line)));
    if (git)
        pclose(git);
}

static Status read_run(json_t *run, const WandbConfig *config, Error *err)
{
    read_field(run, "name", config->id, "WANDB_RUN_ID");
    char *entity = variable_or_saved("WANDB_ENTITY", "entity", &(Path){0});
    read_field(run, "entity", config->entity ? config->entity : entity, "WANDB_ENTITY");
    free(entity);
    read_field(run, "displayName", config->name, "WANDB_NAME");
    read_field(run, "groupName", config->group, "WANDB_RUN_GROUP");
    read_field(run, "jobType", config->job_type, "WANDB_JOB_TYPE");
    read_field(run, "notes", config->notes, "WANDB_NOTES");
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    read_field(run, "host", variable("WANDB_HOST") ? NULL : host, "WANDB_HOST");
    read_commit(run);
    TRY(check_name(json_member_string(run, "project"), "logging.wandb.project or WANDB_PROJECT",
                   "/\\#?%:", err));
    TRY(check_id(run, "logging.wandb.id or WANDB_RUN_ID", err));
    return read_tags(run, &config->tags, err);
}

static Status read_server(WandbSettings *s, Error *err)
{
    Path source;
    if (!(s->base_url = variable_or_saved("WANDB_BASE_URL", "base_url", &source)))
        s->base_url = wandb_default_url();
    TRY(wandb_check_url(&s->base_url, source.text, err));
    const char *timeout = variable("WANDB_HTTP_TIMEOUT");
    s->request_timeout = timeout ? strtod(timeout, NULL) : DEFAULT_REQUEST_TIMEOUT;
    if (!(s->request_timeout >= 1 && s->request_timeout <= 86400))
        return bad_input(err, "WANDB_HTTP_TIMEOUT must be from 1 to 86400 seconds, not \"%s\"",
                         timeout);

    if ((s->key = trimmed_variable("WANDB_API_KEY")) || (s->key = wandb_stored_key(s->base_url)))
        return OK;
    char *host = url_authority(s->base_url);
    log_warning("W&B is offline for want of a key%s; set WANDB_API_KEY, or add %s to ~/.netrc as "
                "`wandb login` does",
                variable("WANDB_IDENTITY_TOKEN_FILE") ? " (identity tokens are not supported)" : "",
                host);
    free(host);
    s->mode = WANDB_OFFLINE;
    return OK;
}

Status wandb_settings_read(WandbSettings *s, const WandbConfig *config, Error *err)
{
    *s = (WandbSettings){.mode = WANDB_DISABLED,
                         .run = json_object(),
                         .directory = string_copy(variable("WANDB_DIR")),
                         .console = !variable_is("WANDB_CONSOLE", "off"),
                         .interval = config->interval,
                         .finish_timeout = config->finish_timeout};
    read_field(s->run, "project", config->project, "WANDB_PROJECT");
    if (!json_object_get(s->run, "project")) {
        if (config->mode != WANDB_DISABLED &&
            (config->mode || config->entity || config->name || config->id || config->group ||
             config->job_type || config->notes || config->tags.n || config->resume))
            log_warning(
                "logging.wandb is not used until logging.wandb.project or WANDB_PROJECT is set");
        return OK;
    }
    TRY(read_modes(s, config, err));
    if (s->mode == WANDB_DISABLED)
        return OK;
    TRY(read_run(s->run, config, err));
    return s->mode == WANDB_ONLINE ? read_server(s, err) : OK;
}

void wandb_settings_free(WandbSettings *s)
{
    json_decref(s->run);
    free(s->base_url);
    free(s->key);
    free(s->directory);
    *s = (WandbSettings){0};
}

static Status make_up_id(json_t *run, Error *err)
{
    unsigned char id[NEW_ID_LENGTH];
    if (getentropy(id, sizeof id) != 0)
        return failure(err, "cannot draw a run id: %s", strerror(errno));
    for (size_t i = 0; i < sizeof id; i++)
        id[i] = "0123456789abcdefghijklmnopqrstuvwxyz"[id[i] % 36];
    json_object_set_new(run, "name", json_stringn((char *)id, sizeof id));
    return OK;
}

/* A fork often has its parent's config, and so its id. */
static void keep_off_parent(WandbSettings *s, const char *folder)
{
    Text kept;
    if (file_read(path_join(folder, PARENT_ID).text, PATH_MAX, &kept, &(Error){0}))
        return;
    json_t *parent = trimmed(kept.data, kept.length);
    if (json_equal(parent, json_object_get(s->run, "name"))) {
        log_warning("the W&B run %s is the parent's, so this fork has one of its own",
                    json_string_value(parent));
        json_object_del(s->run, "name");
        s->resume = WANDB_ALLOW;
    }
    json_decref(parent);
    text_free(&kept);
}

Status wandb_settle_id(WandbSettings *s, const char *folder, bool *is_new, Error *err)
{
    Path home = path_join(folder, "wandb"), path = path_join(folder, OWN_ID);
    keep_off_parent(s, folder);
    if (!json_object_get(s->run, "name") && is_file(path.text)) {
        Text kept;
        TRY(file_read(path.text, PATH_MAX, &kept, err));
        json_object_set_new(s->run, "name", trimmed(kept.data, kept.length));
        text_free(&kept);
        TRY(check_id(s->run, path.text, err));
    }
    if ((*is_new = !json_object_get(s->run, "name")))
        TRY(make_up_id(s->run, err));
    TRY(folder_create(home.text, err));
    char *line = string_format("%s\n", json_member_string(s->run, "name"));
    Status status = file_write(path.text, line, strlen(line), err);
    free(line);
    return status;
}

Status wandb_stamp_id(const char *folder, const char *checkpoint, Error *err)
{
    Path own = path_join(folder, OWN_ID);
    return is_file(own.text) ? file_copy(own.text, path_join(checkpoint, SAVED_ID).text, err) : OK;
}

Status wandb_inherit_id(const char *folder, const char *checkpoint, bool is_fork, Error *err)
{
    Path saved = path_join(checkpoint, SAVED_ID);
    Path own = path_join(folder, is_fork ? PARENT_ID : OWN_ID);
    if (!is_file(saved.text) || (!is_fork && is_file(own.text)))
        return OK;
    TRY(folder_create(path_join(folder, "wandb").text, err));
    return file_copy(saved.text, own.text, err);
}
