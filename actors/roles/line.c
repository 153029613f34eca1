#include "actors/roles/line.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

Status line_open(Line *line, Error *err)
{
    int messages[2], pieces[2] = {-1, -1}, kind = SOCK_SEQPACKET | SOCK_CLOEXEC;
    if (socketpair(AF_UNIX, kind, 0, messages) != 0)
        return failure(err, "cannot create a socket pair: %s", strerror(errno));
    if (socketpair(AF_UNIX, kind, 0, pieces) != 0) {
        error_set(err, "cannot create a socket pair: %s", strerror(errno));
        close(messages[0]);
        close(messages[1]);
        return FAILED;
    }
    *line = (Line){.worker = {messages[0], pieces[0]}, .courier = {messages[1], pieces[1]}};
    return OK;
}

void line_close(Line *line)
{
    int ends[] = {line->worker.messages, line->worker.pieces, line->courier.messages,
                  line->courier.pieces};
    for (int i = 0; i < 4; i++)
        for (Message *left; line_has_message(ends[i], 0) && line_take(ends[i], &left);)
            message_discard(left);
    for (int i = 0; i < 4; i++)
        close(ends[i]);
}

void message_discard(Message *message)
{
    if (message)
        message_free(message);
    free(message);
}

static bool send_pointer(int end, void *pointer, int flags)
{
    ssize_t length;
    while ((length = send(end, &pointer, sizeof pointer, flags | MSG_NOSIGNAL)) < 0 &&
           errno == EINTR)
        ;
    return length == sizeof pointer;
}

void line_pass(int end, Message *message)
{
    if (!send_pointer(end, message, 0))
        message_discard(message);
}

void line_offer(int end, Message *message)
{
    if (!send_pointer(end, message, MSG_DONTWAIT))
        message_discard(message);
}

void line_wake(int end)
{
    int interrupted = errno;
    send_pointer(end, NULL, MSG_DONTWAIT);
    errno = interrupted;
}

bool line_take(int end, Message **out)
{
    void *pointer;
    ssize_t length;
    while ((length = recv(end, &pointer, sizeof pointer, 0)) < 0 && errno == EINTR)
        ;
    *out = length == sizeof pointer ? pointer : NULL;
    return length == sizeof pointer;
}

bool line_has_message(int end, double seconds)
{
    return poll(&(struct pollfd){end, POLLIN, 0}, 1, (int)(seconds * 1000)) > 0;
}
