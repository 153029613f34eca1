/* A run's key file: one secret of 64 hexadecimal digits, from which both sides' CURVE keys
 * follow. */
#pragma once

#include "base/error.h"

enum { CURVE_KEY_BYTES = 32 };

typedef struct {
    unsigned char public_key[CURVE_KEY_BYTES], secret_key[CURVE_KEY_BYTES];
} KeyPair;

typedef struct {
    KeyPair server, client;
} RunKeys;

/* Leaves a file that exists as it is. Only its owner can read a new one. */
Status key_file_create(const char *path, Error *err);
Status key_file_read(const char *path, RunKeys *out, Error *err);
