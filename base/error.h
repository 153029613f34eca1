/* Bad input and outside failures return a Status with a message; bugs assert. */
#pragma once

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define UNUSED __attribute__((unused))

/* The values are the program's exit statuses. */
typedef enum { OK = 0, FAILED = 1, BAD_INPUT = 2 } Status;

typedef struct {
    char message[2048];
} Error;

void error_set(Error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts "context: " before the message. */
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2);

/* Macros, so that static analysis sees which status comes back. */
#define bad_input(err, ...) (error_set(err, __VA_ARGS__), BAD_INPUT)
#define failure(err, ...) (error_set(err, __VA_ARGS__), FAILED)
#define error_wrap(status, err, ...) (error_prefix(err, __VA_ARGS__), (status))

/* Returns on failure, so the owner of a resource delegates the fallible work. */
#define TRY(call)                   \
    do {                            \
        Status try_status = (call); \
        if (try_status != OK)       \
            return try_status;      \
    } while (0)
