/* Files that an actor has written on another host than the scheduler's. Only the writer can flush
 * its host's cache, and a network file system may be late in showing the files elsewhere. */
#pragma once

#include "protocol/message.h"

/* Flushes the folder's files and its name to the disk, and lists them with their sizes. */
Status handover_flush(const char *folder, Text *listing, Error *err);
/* Waits until this host sees them so. An empty listing needs nothing. */
Status handover_await(const char *folder, const Text *listing, double seconds, Error *err);
/* A call's on_reply, whose context is the Text that gets the listing. */
void handover_keep(void *listing, Role role, const Message *reply);
