/* A guest gets its files from a thread that stands for the run, over a line that may misbehave. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/roles/file_cache.h"
#include "actors/roles/guest_files.h"
#include "actors/roles/shelf.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/engines/store/scratch.h"

#define PLACE "reference.model"
#define WEIGHTS "model.safetensors"

enum { PIECES = 6, BYTES = (PIECES - 1) * PIECE_BYTES + 123 };

static Path model;
static Text content;
static FileDigest digest;
static json_t *catalogue;

typedef struct {
    Line line;
    pthread_t threads[2];
    bool unruly;  /* Loses the second piece once, and repeats the others. */
    int moves_on; /* Answers this fetch, counted from 1, with a new request instead. */
    atomic_int fetches;
    json_t *catalogue; /* As the guest sees it: the run's folder is not on its host. */
    Provision provision;
    Path folder;
    Status status;
    Error err;
} Visit;

static void *serve_shelf(void *visit)
{
    Visit *v = visit;
    for (Message *fetch; line_take(v->line.courier.messages, &fetch); message_discard(fetch)) {
        int nth = ++v->fetches;
        if (nth == v->moves_on)
            line_pass(v->line.courier.messages, NEW(Message, 1));
        int copies = v->moves_on && nth >= v->moves_on ? 0 : !v->unruly ? 1 : nth == 2 ? 0 : 2;
        for (int i = 0; i < copies; i++) {
            Message piece = shelf_read_file(catalogue, fetch);
            line_offer(v->line.courier.pieces, COPY(&piece, 1));
        }
    }
    return NULL;
}

static void *run_guest(void *visit)
{
    Visit *v = visit;
    v->status = provide_folder(&v->provision, &v->folder, &v->err);
    shutdown(v->line.worker.messages, SHUT_WR);
    return NULL;
}

static void begin(Visit *v)
{
    Error err;
    assert_ok(line_open(&v->line, &err));
    v->line.remote = true;
    if (!v->catalogue)
        v->catalogue = json_deep_copy(catalogue);
    json_object_set_new(json_object_get(v->catalogue, PLACE), "folder",
                        json_string(path_join(scratch.text, "absent").text));
    v->provision = (Provision){&v->line, v->catalogue, PLACE, .needs_weights = true};
    pthread_create(&v->threads[0], NULL, serve_shelf, v);
    pthread_create(&v->threads[1], NULL, run_guest, v);
}

static Status finish(Visit *v, Error *err)
{
    pthread_join(v->threads[0], NULL);
    pthread_join(v->threads[1], NULL);
    line_close(&v->line);
    json_decref(v->catalogue);
    *err = v->err;
    return v->status;
}

static void assert_arrives(Visit *v)
{
    Error err;
    FileDigest found;
    assert_ok(finish(v, &err));
    assert_ok(file_digest(path_join(v->folder.text, WEIGHTS).text, &found, &err));
    assert_string_equal(found.hex, digest.hex);
}

static int fetches_of(Visit v)
{
    begin(&v);
    assert_arrives(&v);
    return v.fetches;
}

static Path blob(const char *suffix)
{
    Path path;
    snprintf(path.text, sizeof path.text, "%.2000s/cache/troupe/blobs/%s%s", scratch.text,
             digest.hex, suffix);
    return path;
}

static json_t *listing(const char *place, const char *name, const char *hex)
{
    return json_pack("{s{ss s{s{si ss}}}}", place, "folder", model.text, "files", name, "bytes",
                     BYTES, "digest", hex);
}

static int set_up(void **state)
{
    Error err;
    assert_int_equal(create_scratch(state), 0);
    setenv("XDG_CACHE_HOME", path_join(scratch.text, "cache").text, true);
    model = path_join(scratch.text, "model");
    for (uint64_t i = 0; content.length < BYTES; i++)
        text_append(&content, (char *)&(uint64_t){random_bits(1, i)}, sizeof(uint64_t));
    assert_ok(folder_create(model.text, &err));
    assert_ok(file_write(path_join(model.text, WEIGHTS).text, content.data, BYTES, &err));
    assert_ok(file_digest(path_join(model.text, WEIGHTS).text, &digest, &err));
    catalogue = listing(PLACE, WEIGHTS, digest.hex);
    json_object_update_new(catalogue, listing("data.train.0", WEIGHTS, digest.hex));
    return 0;
}

static int tear_down(void **state)
{
    json_decref(catalogue);
    text_free(&content);
    return remove_scratch(state);
}

static void lost_and_repeated_pieces_make_the_file_once(void **state UNUSED)
{
    Error err;
    assert_true(fetches_of((Visit){.unruly = true}) > PIECES);
    assert_int_equal(fetches_of((Visit){0}), 0);
    content.data[7]++;
    assert_ok(file_write(blob("").text, content.data, BYTES, &err));
    assert_true(fetches_of((Visit){0}) >= PIECES);
}

static void a_newer_request_ends_a_download_and_the_next_goes_on(void **state UNUSED)
{
    Error err;
    Visit broken = {.moves_on = PIECES};
    begin(&broken);
    assert_int_equal(finish(&broken, &err), FAILED);
    assert_true(broken.provision.cut_off && !is_file(blob("").text));
    assert_true(is_file(blob(".partial").text));
    Visit next = {0};
    begin(&next);
    assert_arrives(&next);
    assert_false(is_file(blob(".partial").text));

    /* With all of it there, nothing is asked for; with a damaged start, all is. */
    assert_int_equal(rename(blob("").text, blob(".partial").text), 0);
    assert_int_equal(fetches_of((Visit){0}), 0);
    unlink(blob("").text);
    assert_ok(file_write(blob(".partial").text, "damaged", 7, &err));
    assert_true(fetches_of((Visit){0}) > PIECES);
}

static void two_guests_share_one_download(void **state UNUSED)
{
    Visit a = {0}, b = {0};
    begin(&a);
    begin(&b);
    assert_arrives(&a);
    assert_arrives(&b);
    assert_true(!a.fetches != !b.fetches);
    assert_string_equal(a.folder.text, b.folder.text);
}

static void a_file_that_has_changed_is_not_kept(void **state UNUSED)
{
    Error err;
    content.data[BYTES - 1]++;
    for (size_t length = BYTES - 1; length <= BYTES; length++) {
        assert_ok(file_write(path_join(model.text, WEIGHTS).text, content.data, length, &err));
        Visit v = {0};
        begin(&v);
        assert_int_equal(finish(&v, &err), FAILED);
        assert_non_null(strstr(err.message, "has changed"));
        assert_false(v.provision.cut_off || is_file(blob("").text));
    }
}

static void names_cannot_leave_the_cache(void **state UNUSED)
{
    const char *const cases[][2] = {{"../x", digest.hex},
                                    {"/x", digest.hex},
                                    {"a/../../x", digest.hex},
                                    {"", digest.hex},
                                    {WEIGHTS, "../../0123456789abcdef0123456789"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        Error err;
        Visit v = {.catalogue = listing(PLACE, cases[i][0], cases[i][1])};
        begin(&v);
        assert_refused(finish(&v, &err), "malformed");
        assert_false(v.fetches || is_folder(path_join(scratch.text, "cache").text));
    }
}

static Status shelf_status(const char *name, int64_t offset)
{
    Message fetch = {.piece = {{(char *)name, strlen(name)}, .offset = offset}};
    Message piece = shelf_read_file(catalogue, &fetch);
    Status status = piece.status;
    assert_true(!piece.piece.bytes.length == !!status && !piece.error.length == !status);
    message_free(&piece);
    return status;
}

static void the_shelf_holds_only_the_models_listed_files(void **state UNUSED)
{
    Error err;
    assert_ok(file_write(path_join(model.text, "notes").text, content.data, BYTES, &err));
    assert_int_equal(shelf_status(PLACE "/" WEIGHTS, BYTES - 1), OK);
    assert_int_equal(shelf_status(PLACE "/" WEIGHTS, BYTES + 1), BAD_INPUT);
    assert_int_equal(shelf_status(PLACE "/" WEIGHTS, -1), BAD_INPUT);
    const char *const names[] = {"data.train.0/" WEIGHTS, PLACE "/notes",
                                 PLACE "/../model/" WEIGHTS, PLACE, "/"};
    for (size_t i = 0; i < LENGTH(names); i++)
        assert_int_equal(shelf_status(names[i], 0), BAD_INPUT);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(lost_and_repeated_pieces_make_the_file_once),
        TEST(a_newer_request_ends_a_download_and_the_next_goes_on),
        TEST(two_guests_share_one_download),
        TEST(a_file_that_has_changed_is_not_kept),
        TEST(names_cannot_leave_the_cache),
        TEST(the_shelf_holds_only_the_models_listed_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
