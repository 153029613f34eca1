#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, MAX_LINE = 4096 };
static const double BAR_INTERVAL = 0.1, LINE_INTERVAL = 5;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the three below. */
static FILE *copy;
static char backlog[1 << 16]; /* What was said before there was a file to copy to. */
static bool bar_showing;

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_seconds(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

double unix_seconds(void)
{
    return read_clock(CLOCK_REALTIME);
}

static void write_line(const char *prefix, const char *format, va_list args)
{
    char line[MAX_LINE];
    vsnprintf(line, sizeof line, format, args);
    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s%s\n", bar_showing ? "\r\033[K" : "", prefix, line);
    bar_showing = false;
    if (copy) {
        fprintf(copy, "%s%s\n", prefix, line);
        fflush(copy);
    } else {
        size_t used = strlen(backlog);
        snprintf(backlog + used, sizeof backlog - used, "%s%s\n", prefix, line);
    }
    pthread_mutex_unlock(&lock);
}

#define DEFINE_LOG(name, prefix)          \
    void name(const char *format, ...)    \
    {                                     \
        va_list args;                     \
        va_start(args, format);           \
        write_line(prefix, format, args); \
        va_end(args);                     \
    }

DEFINE_LOG(log_info, "")
DEFINE_LOG(log_warning, "warning: ")
DEFINE_LOG(log_error, "error: ")

Status log_copy_to(const char *path, Error *err)
{
    FILE *file = fopen(path, "ae");
    if (!file)
        return failure(err, "cannot write %s: %s", path, strerror(errno));
    pthread_mutex_lock(&lock);
    if (copy)
        fclose(copy);
    copy = file;
    fputs(backlog, copy);
    backlog[0] = '\0';
    pthread_mutex_unlock(&lock);
    return OK;
}

void log_stop_copying(void)
{
    pthread_mutex_lock(&lock);
    if (copy)
        fclose(copy);
    copy = NULL;
    pthread_mutex_unlock(&lock);
}

static void draw_bar(double fraction, const char *line)
{
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < fraction * BAR_WIDTH ? '#' : '-';
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    int room = (size.ws_col > 2 * BAR_WIDTH ? size.ws_col : 80) - BAR_WIDTH - 4;
    pthread_mutex_lock(&lock);
    fprintf(stderr, "\r\033[K[%s] %.*s", bar, room, line);
    bar_showing = true;
    pthread_mutex_unlock(&lock);
}

void log_progress(double fraction, const char *format, ...)
{
    static double last_shown;
    bool terminal = isatty(STDERR_FILENO), done = fraction >= 1;
    if (!done && clock_seconds() - last_shown < (terminal ? BAR_INTERVAL : LINE_INTERVAL))
        return;
    last_shown = clock_seconds();
    char line[MAX_LINE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (terminal && !done)
        draw_bar(fraction, line);
    else
        log_info("%s", line);
}
