#include "engines/text/pipeline.h"

#include <stdlib.h>

#include "base/memory.h"

enum { MAX_GROWTH = 32, SPARE_BYTES = 4096 }; /* NFKC can make a text 11 times as long. */

static size_t piece_start(const Pieces *pieces, size_t index)
{
    return index ? pieces->ends[index - 1] : 0;
}

void pieces_cut(Pieces *pieces)
{
    if (pieces->text.length == piece_start(pieces, pieces->n))
        return;
    RESERVE(pieces->ends, pieces->capacity, pieces->n + 1);
    pieces->ends[pieces->n++] = pieces->text.length;
}

void pieces_add(Pieces *pieces, Slice piece)
{
    slice_append(&pieces->text, piece);
    pieces_cut(pieces);
}

Slice pieces_get(const Pieces *pieces, size_t index)
{
    return slice_part(slice_of(&pieces->text), piece_start(pieces, index), pieces->ends[index]);
}

Slice pieces_uncut(const Pieces *pieces)
{
    return slice_part(slice_of(&pieces->text), piece_start(pieces, pieces->n), pieces->text.length);
}

void pieces_free(Pieces *pieces)
{
    text_free(&pieces->text);
    free(pieces->ends);
    *pieces = (Pieces){0};
}

/* Jansson caps nesting when it parses, which bounds this recursion. */
// NOLINTNEXTLINE(misc-no-recursion)
static Status flatten(const StageFamily *family, json_t *stage, json_t *out, Error *err)
{
    const char *type = json_member_string(stage, "type");
    if (!type)
        return bad_input(err, "%s: a stage has no 'type'", family->member);
    if (!string_is(type, "Sequence")) {
        json_array_append(out, stage);
        return OK;
    }
    const Option known[] = {{family->sequence, OPTION_LIST, REQUIRED}, {0}};
    if (options_check(stage, known, err))
        return error_wrap(BAD_INPUT, err, "%s Sequence", family->member);
    const json_t *members = json_object_get(stage, family->sequence);
    for (size_t i = 0; i < json_array_size(members); i++)
        TRY(flatten(family, json_array_get(members, i), out, err));
    return OK;
}

Status stages_list(const StageFamily *family, const json_t *file, json_t *out, Error *err)
{
    json_t *stage = option_get(file, family->member);
    return stage ? flatten(family, stage, out, err) : OK;
}

static Status compile_pattern(Stage *stage, Error *err)
{
    if (stage->kind->pattern) {
        Slice built_in = slice_from(stage->kind->pattern);
        return regex_compile(&stage->pattern, built_in.bytes, built_in.length, err);
    }
    const json_t *pattern = option_get(stage->options, "pattern");
    if (!pattern)
        return OK;
    Slice literal = option_string(pattern, "String", ""),
          regex = option_string(pattern, "Regex", "");
    if (literal.length)
        return regex_compile_literal(&stage->pattern, literal.bytes, literal.length, err);
    if (regex.length)
        return regex_compile(&stage->pattern, regex.bytes, regex.length, err);
    return bad_input(err, "'pattern' must hold a 'String' or a 'Regex' that is not empty");
}

static Status add_stage(Pipeline *pipeline, const StageFamily *family, json_t *options, Error *err)
{
    const char *type = json_member_string(options, "type");
    const StageKind *kind = family->kinds;
    while (kind->type && !string_is(kind->type, type))
        kind++;
    if (!kind->type)
        return bad_input(err, "%s '%s' is not supported", family->member, type);
    RESERVE(pipeline->stages, pipeline->capacity, pipeline->n + 1);
    Stage *stage = &pipeline->stages[pipeline->n++];
    *stage = (Stage){kind, json_incref(options)};
    if (options_check(options, kind->options, err) || compile_pattern(stage, err) ||
        (kind->prepare && kind->prepare(options, &stage->table, err)))
        return error_wrap(BAD_INPUT, err, "%s %s", family->member, type);
    return OK;
}

Status pipeline_load(Pipeline *pipeline, const StageFamily *family, const json_t *file, Error *err)
{
    json_t *stages = json_array();
    Status status = stages_list(family, file, stages, err);
    for (size_t i = 0; !status && i < json_array_size(stages); i++)
        status = add_stage(pipeline, family, json_array_get(stages, i), err);
    json_decref(stages);
    return status;
}

void pipeline_free(Pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->n; i++) {
        json_decref(pipeline->stages[i].options);
        regex_destroy(pipeline->stages[i].pattern);
        text_free(&pipeline->stages[i].table);
    }
    free(pipeline->stages);
}

Status step_check_growth(const Step *step)
{
    if (step->out->text.length <= step->max_bytes)
        return OK;
    return bad_input(step->err, "the tokenizer's stages make the text more than %d times as long",
                     MAX_GROWTH);
}

static Status run_stage(const Stage *stage, const Pieces *in, Place place, size_t max_bytes,
                        Pieces *out, Error *err)
{
    for (size_t i = 0; i < in->n; i++) {
        Step step = {stage->options, stage->pattern, in, i, i ? PLACE_INSIDE : place, out, err,
                     &stage->table,  max_bytes};
        TRY(stage->kind->apply(&step, pieces_get(in, i)));
        TRY(step_check_growth(&step));
        if (!stage->kind->joins || i + 1 == in->n)
            pieces_cut(out);
    }
    return OK;
}

Status pipeline_run(const Pipeline *pipeline, Pieces *pieces, Place place, Error *err)
{
    size_t max_bytes = MAX_GROWTH * pieces->text.length + SPARE_BYTES;
    Status status = OK;
    for (size_t i = 0; !status && i < pipeline->n; i++) {
        Pieces out = {0};
        status = run_stage(&pipeline->stages[i], pieces, place, max_bytes, &out, err);
        Pieces in = *pieces;
        *pieces = out;
        pieces_free(&in);
    }
    return status;
}

Status replace_matches(const Step *step, Slice piece)
{
    Slice content = option_string(step->options, "content", "");
    RegexMatch match = {0};
    do {
        size_t done = match.end;
        TRY(regex_next(step->pattern, piece.bytes, piece.length, &match, step->err));
        slice_append(&step->out->text,
                     slice_part(piece, done, match.found ? match.start : piece.length));
        if (match.found)
            slice_append(&step->out->text, content);
        TRY(step_check_growth(step));
    } while (match.found);
    return OK;
}
