#include "actors/roles/address.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"

static const char ADDRESS_FILE[] = "address.json", LOCK_FILE[] = ".lock", PRIVATE[] = "ipc://";
static const double START_SECONDS = 60;

typedef struct {
    json_t *object;
    const char *host, *local, *remote, *key_file; /* The first two are NULL if there is no file. */
} Record;

Status address_write(const char *run_folder, RunAddress address, Error *err)
{
    Path real;
    if (address.key_file && realpath(address.key_file, real.text))
        address.key_file = real.text;
    json_t *object = json_pack(
        "{si so so so so}", "pid", (int)getpid(), "host", json_from_string(this_host().text),
        "local", json_from_string(address.local), "remote", json_from_string(address.remote),
        "key_file", json_from_string(address.key_file));
    Status status = json_write_object(path_join(run_folder, ADDRESS_FILE).text, object, err);
    json_decref(object);
    return status;
}

static Record read_record(const char *run_folder)
{
    Error ignored;
    json_t *object = NULL;
    json_read_object(path_join(run_folder, ADDRESS_FILE).text, &object, &ignored);
    Record record = {object, json_member_string(object, "host"),
                     json_member_string(object, "local"), json_member_string(object, "remote"),
                     json_member_string(object, "key_file")};
    bool whole = record.host && record.local && starts_with(record.local, PRIVATE);
    return whole ? record : (Record){.object = object};
}

static bool is_of_this_host(const Record *record)
{
    return string_is(record->host, this_host().text);
}

/* A run keeps its lock while it uploads its last metrics. A word in the lock file
 * tells that from a start. */
static void mark_as_ending(const char *run_folder)
{
    FILE *lock = fopen(path_join(run_folder, LOCK_FILE).text, "r+e");
    if (lock) {
        fputs("ending\n", lock);
        fclose(lock);
    }
}

static bool is_marked_as_ending(const char *run_folder)
{
    struct stat info;
    return stat(path_join(run_folder, LOCK_FILE).text, &info) == 0 && info.st_size > 0;
}

/* 0 if something listens on the private socket, or else the cause. */
static int knock(const Record *record)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", record->local + strlen(PRIVATE));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return errno;
    int cause = connect(fd, (struct sockaddr *)&name, sizeof name) == 0 ? 0 : errno;
    close(fd);
    return cause == EAGAIN ? 0 : cause;
}

void address_remove(const char *run_folder)
{
    mark_as_ending(run_folder);
    unlink(path_join(run_folder, ADDRESS_FILE).text);
}

void address_forget(const char *run_folder)
{
    if (is_marked_as_ending(run_folder) && truncate(path_join(run_folder, LOCK_FILE).text, 0) != 0)
        log_warning("cannot empty %s in %s: %s", LOCK_FILE, run_folder, strerror(errno));
    unlink(path_join(run_folder, ADDRESS_FILE).text);
}

typedef enum { LOCK_IS_FREE, LOCK_IS_HELD, LOCK_IS_UNKNOWN } LockState;

static LockState lock_state(const char *run_folder)
{
    int fd = open(path_join(run_folder, LOCK_FILE).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) /* A copy may lack the hidden files, and have the original's address. */
        return errno == ENOENT ? LOCK_IS_FREE : LOCK_IS_UNKNOWN;
    LockState state = flock(fd, LOCK_SH | LOCK_NB) == 0 ? LOCK_IS_FREE
                      : errno == EWOULDBLOCK            ? LOCK_IS_HELD
                                                        : LOCK_IS_UNKNOWN;
    close(fd);
    return state;
}

bool run_is_locked(const char *run_folder)
{
    return lock_state(run_folder) == LOCK_IS_HELD;
}

static RunPresence presence(const char *run_folder, const Record *record)
{
    LockState lock = lock_state(run_folder);
    if (record->local && !is_of_this_host(record))
        return RUN_ELSEWHERE;
    int cause = record->local && lock != LOCK_IS_FREE ? knock(record) : ECONNREFUSED;
    if (cause == 0)
        return RUN_HERE;
    if (lock != LOCK_IS_HELD)
        return RUN_ABSENT;
    if (is_marked_as_ending(run_folder))
        return RUN_ENDING;
    /* The socket of another user, or of a container that has this host's name. */
    return cause == EACCES || (cause == ENOENT && record->remote) ? RUN_ELSEWHERE : RUN_STARTING;
}

RunPresence run_presence(const char *run_folder)
{
    Record record = read_record(run_folder);
    RunPresence found = presence(run_folder, &record);
    json_decref(record.object);
    return found;
}

bool run_listens(const char *run_folder)
{
    Record record = read_record(run_folder);
    bool listens = record.remote != NULL;
    json_decref(record.object);
    return listens;
}

static Status dial_recorded(Transport **out, const char *run_folder, const Record *record,
                            const char *key_file, PeerId self, Error *err)
{
    if (!record->remote || !record->key_file)
        return bad_input(err,
                         "the run in %s %s %s, and does not listen for others; there, run "
                         "`troupe listen RUN_DIR 0.0.0.0:7000`",
                         run_folder,
                         is_of_this_host(record) ? "belongs to another user of" : "was started on",
                         record->host);
    /* This host may have the folder mounted in another place. */
    const char *slash = strrchr(record->key_file, '/');
    Path beside = path_join(run_folder, slash ? slash + 1 : record->key_file);
    if (!key_file && is_file(record->key_file))
        key_file = record->key_file;
    if (!key_file && is_file(beside.text))
        key_file = beside.text;
    return transport_dial(out, record->remote, key_file, self, err);
}

static Status connect_to_folder(Transport **out, bool *remote, const char *run_folder,
                                const char *key_file, PeerId self, Error *err)
{
    double deadline = clock_seconds() + START_SECONDS;
    while (run_presence(run_folder) == RUN_STARTING && clock_seconds() < deadline &&
           usleep(50000) == 0)
        ;
    Record record = read_record(run_folder);
    RunPresence found = presence(run_folder, &record);
    *remote = found == RUN_ELSEWHERE;
    Status status;
    if (found == RUN_HERE)
        status = transport_connect(out, record.local, self, err);
    else if (found == RUN_ELSEWHERE)
        status = dial_recorded(out, run_folder, &record, key_file, self, err);
    else if (found == RUN_STARTING)
        status = failure(err, "the run in %s is still starting; try again later", run_folder);
    else if (found == RUN_ENDING)
        status = bad_input(err, "the run in %s has ended, and is about to exit", run_folder);
    else
        status =
            bad_input(err, "no run is live in %s; `troupe run` starts or resumes one", run_folder);
    json_decref(record.object);
    return status;
}

Status run_connect(Transport **out, bool *remote, const char *target, const char *key_file,
                   PeerId self, Error *err)
{
    *remote = false;
    if (starts_with(target, PRIVATE))
        return transport_connect(out, target, self, err);
    if (is_folder(target))
        return connect_to_folder(out, remote, target, key_file, self, err);
    if (!is_endpoint(target))
        return bad_input(err, "%s is neither a run folder nor an address of the form HOST:PORT",
                         target);
    *remote = true;
    return transport_dial(out, target, key_file, self, err);
}
