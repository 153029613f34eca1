#include "engines/text/jinja/jinja.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engines/text/jinja/evaluate.h"
#include "engines/text/jinja/parser.h"

struct Jinja {
    char *name;
    Runtime *storage; /* Holds the tree. */
    const Node *root;
};

static Status parse(Jinja *jinja, const Text *source)
{
    if (setjmp(jinja->storage->escape))
        return BAD_INPUT;
    jinja->root = parse_template(jinja->storage, slice_of(source));
    return OK;
}

Status jinja_compile(Jinja **out, const char *name, const Text *source, Error *err)
{
    *out = NULL;
    if (source->length > JINJA_MAX_SOURCE_BYTES)
        return bad_input(err, "%s: the template is larger than the limit of %d bytes", name,
                         JINJA_MAX_SOURCE_BYTES);
    Jinja *jinja = NEW(Jinja, 1);
    jinja->name = string_copy(name);
    jinja->storage = runtime_create(jinja->name, err);
    Status status = parse(jinja, source);
    if (status)
        jinja_destroy(jinja);
    else
        *out = jinja;
    return status;
}

void jinja_destroy(Jinja *jinja)
{
    if (!jinja)
        return;
    runtime_destroy(jinja->storage);
    free(jinja->name);
    free(jinja);
}

static Status run(Runtime *rt, const Node *root, const json_t *variables, Text *out)
{
    if (setjmp(rt->escape))
        return BAD_INPUT;
    Scope *scope = scope_create(rt, NULL);
    scope->variables = *value_from_json(rt, variables).dict;
    slice_append(out, render_body(rt, root, scope).string);
    return OK;
}

Status jinja_render(const Jinja *jinja, const json_t *variables, Text *out, Error *err)
{
    Runtime *rt = runtime_create(jinja->name, err);
    Status status = run(rt, jinja->root, variables, out);
    runtime_destroy(rt);
    return status;
}
