/* RUN_DIR/address.json, by which commands and actors find a live run. */
#pragma once

#include "protocol/endpoint.h"
#include "protocol/transport.h"

typedef struct {
    const char *local;
    const char *remote, *key_file; /* NULL unless the run listens. */
} RunAddress;

Status address_write(const char *run_folder, RunAddress address, Error *err);
/* Call both under the run's lock. */
void address_remove(const char *run_folder); /* From then on the run is RUN_ENDING. */
void address_forget(const char *run_folder); /* Leaves no trace of any run. */

typedef enum {
    RUN_ABSENT,
    RUN_STARTING, /* The folder is locked, and has no address that works. */
    RUN_HERE,
    RUN_ELSEWHERE, /* Or killed there: only asking it can tell. */
    RUN_ENDING,
} RunPresence;

RunPresence run_presence(const char *run_folder);
/* False also where the file system has no locks, or shows none of other hosts. */
bool run_is_locked(const char *run_folder);
bool run_listens(const char *run_folder); /* By its own account. */

/* `target` is a run folder, HOST:PORT or a private socket. A folder's run is reached by its private
 * socket if it is on this host, and otherwise by TCP, with the key that it names unless `key_file`
 * is set. Waits up to a minute, or until a signal, for a run that is starting. */
Status run_connect(Transport **out, bool *remote, const char *target, const char *key_file,
                   PeerId self, Error *err);
