#include "kernels/mpi/session.h"

#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "kernels/patience.h"

/* Seconds between the thread's looks at the transfers, and that exit waits for the other ranks. */
static const double TICK = 2e-3, FAREWELL = 3;
enum { TICKS_AWAKE = 500 };

typedef enum { ABSENT, STARTING, RUNNING, ENDING, ENDED } Stage;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static struct {
    _Atomic Stage stage;
    pid_t process;
    int rank, size;
    bool (*advance)(void);
    int ticks_left; /* Staying awake for a while saves waking the thread for every transfer. */
    Error failure;
} session;

void session_lock(void)
{
    pthread_mutex_lock(&lock);
}

void session_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void session_wake(void)
{
    session.ticks_left = TICKS_AWAKE;
    pthread_cond_signal(&woken);
}

const char *session_failure(void)
{
    return session.failure.message[0] ? session.failure.message : NULL;
}

void session_fail(const char *format, ...)
{
    if (session_failure())
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(session.failure.message, sizeof session.failure.message, format, arguments);
    va_end(arguments);
}

bool session_check(int result)
{
    if (result != MPI_SUCCESS) {
        char text[MPI_MAX_ERROR_STRING] = "";
        int length;
        MPI_Error_string(result, text, &length);
        session_fail("MPI failed: %s", text);
    }
    return !session_failure();
}

static void initialize(void)
{
    int threading = 0, result = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    session_lock();
    if (session_check(result) && threading < MPI_THREAD_SERIALIZED)
        session_fail("this MPI was built without support for threads; install another");
    if (!session_failure()) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_rank(MPI_COMM_WORLD, &session.rank);
        MPI_Comm_size(MPI_COMM_WORLD, &session.size);
    }
    session.stage = RUNNING;
    session_unlock();
}

/* MPI_Finalize would spin until the last rank has come. */
static void finalize(void)
{
    MPI_Request request;
    int done = 0;
    bool well = session_check(MPI_Ibarrier(MPI_COMM_WORLD, &request));
    for (double start = monotonic_seconds(); well && !done;) {
        pause_after(monotonic_seconds() - start);
        well = session_check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    }
    if (well && MPI_Finalize() == MPI_SUCCESS)
        session.stage = ENDED;
    session_fail("the process is ending");
}

static void *keep(void *nothing UNUSED)
{
    initialize();
    session_lock();
    while (session.stage == RUNNING) {
        if (!session.ticks_left) {
            pthread_cond_wait(&woken, &lock);
            continue;
        }
        session.ticks_left--;
        while (session.advance())
            continue;
        session_unlock();
        sleep_seconds(TICK);
        session_lock();
    }
    finalize();
    session_unlock();
    return NULL;
}

static bool await_stage(Stage stage, double timeout)
{
    for (double start = monotonic_seconds(); session.stage < stage; sleep_seconds(TICK))
        if (monotonic_seconds() - start > timeout)
            return false;
    return true;
}

/* A rank that ends without MPI_Finalize makes the launcher end the others, as a failure should. */
static void end(int status, void *nothing UNUSED)
{
    if (getpid() != session.process || session.stage == ENDED)
        return;
    session_lock();
    bool orderly = !status && session.stage == RUNNING && !session_failure();
    if (orderly) {
        session.stage = ENDING;
        session_wake();
        session_unlock();
    }
    if (orderly && await_stage(ENDED, FAREWELL))
        return;
    fflush(NULL);
    _exit(status); /* MPI's destructors must not run beside a thread that is inside it. */
}

Status session_start(int *rank, int *size, double timeout, bool (*advance)(void), Error *err)
{
    bool is_first = session.stage == ABSENT;
    if (is_first) {
        session.stage = STARTING;
        session.process = getpid();
        session.advance = advance;
        on_exit(end, NULL);
        pthread_t thread; /* Those that MPI makes from it take no signals either. */
        if (thread_create(&thread, keep, NULL, &session.failure) == OK)
            pthread_detach(thread);
    }
    bool started = await_stage(RUNNING, timeout);
    /* Again, to run before the handlers that MPI has added. In one of them MPICH 4.2 takes leave
     * of its launcher, but only if it is finalized by then. */
    if (is_first)
        on_exit(end, NULL);
    session_lock();
    if (!started)
        session_fail("MPI did not start within %g s; not all ranks have come", timeout);
    Status status = session_failure() ? failure(err, "%s", session_failure()) : OK;
    *rank = session.rank;
    *size = session.size;
    session_unlock();
    return status;
}
