/* One repository: the Hub's answers about it, and its place in the cache. */
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "protocol/http.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef enum { REPO_MODEL, REPO_DATASET } RepoKind;

typedef struct {
    RepoKind kind;
    const char *name;
    char *endpoint, *token;
    Path cache, locks;   /* Folders of this repository alone. */
    Path token_source;   /* A variable or a file. */
    const char *offline; /* The variable that forbids requests, or NULL. */
    long metadata_seconds, download_seconds;
    Http *http;
} HubRepo;

typedef struct {
    const char *name;
    bool exists;
    char commit[SHA1_DIGITS + 1]; /* May be empty if the file does not exist. */
    char etag[SHA256_DIGITS + 1]; /* The content's SHA-256, or its git blob SHA-1. */
    int64_t size;                 /* -1 if unknown. */
} HubFile;

/* Reads the HF_* variables and sends nothing. Close the repository even if this fails. */
Status hub_repo_open(HubRepo *repo, RepoKind kind, const char *name, Error *err);
void hub_repo_close(HubRepo *repo);

/* Fills in the file that file->name names. An absent file is no error. */
Status hub_stat(const HubRepo *repo, const char *revision, int attempts, HubFile *file, Error *err);
/* Puts a file that hub_stat found into blobs/, verified, and links it from `snapshot`. */
Status hub_download(const HubRepo *repo, const HubFile *file, const char *snapshot, Error *err);
/* The API's address for `aspect` of a revision, such as "tree". Free it. */
char *hub_api_url(const HubRepo *repo, const char *aspect, const char *revision, const char *query);
/* The caller owns *out. */
Status hub_get_json(const HubRepo *repo, const char *url, const char *revision, int attempts,
                    json_t **out, Error *err);
/* The names of a commit's files, as an array that the caller owns; empty if the Hub won't say. */
json_t *hub_list(const HubRepo *repo, const char *commit);

char *hub_file_url(const HubRepo *repo, const char *revision, const char *file); /* Free it. */
bool is_hex(const char *text, size_t digits);
