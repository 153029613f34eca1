/* An actor's half of exactly-once delivery: the scheduler may send a request again, and the actor
 * serves each ticket once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Heartbeats report both, so that the scheduler can tell when a message was lost. */
typedef struct {
    int64_t ticket; /* The latest seen. */
    bool answered;
} Inbox;

typedef enum { INBOX_SERVE, INBOX_REPEAT_REPLY, INBOX_IGNORE } InboxVerdict;

static inline InboxVerdict inbox_receive(Inbox *inbox, int64_t ticket)
{
    if (ticket <= inbox->ticket)
        return ticket == inbox->ticket && inbox->answered ? INBOX_REPEAT_REPLY : INBOX_IGNORE;
    *inbox = (Inbox){.ticket = ticket};
    return INBOX_SERVE;
}
