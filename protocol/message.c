#include "protocol/message.h"

#include <stdlib.h>

#include "protocol/fields.h"

const char *role_name(Role role)
{
    static const char *const names[] = {"policy", "reference", "reward", "critic", "generator"};
    return names[role];
}

const char *request_name(MessageType type)
{
    static const char *const names[N_MESSAGE_TYPES] = {
        [MESSAGE_LOAD] = "load",         [MESSAGE_LOAD_FURTHER] = "load",
        [MESSAGE_GENERATE] = "generate", [MESSAGE_READ_OUT] = "read_out",
        [MESSAGE_SCORE] = "score",       [MESSAGE_LOSS] = "loss",
        [MESSAGE_STEP] = "step",         [MESSAGE_PUBLISH] = "publish",
        [MESSAGE_SAVE] = "save",         [MESSAGE_CHECKPOINT] = "checkpoint",
        [MESSAGE_SLEEP] = "sleep",       [MESSAGE_CONVENE] = "convene"};
    return names[type];
}

#define OF_MESSAGE(member, ...)                         \
    {                                                   \
#member, offsetof(Message, member), __VA_ARGS__ \
    }

static const Field message_fields[] = {
    OF_MESSAGE(type, FIELD_INT, .max = N_MESSAGE_TYPES - 1),
    OF_MESSAGE(ticket, FIELD_INT64),
    OF_MESSAGE(version, FIELD_INT64),
    OF_MESSAGE(answered, FIELD_BOOL),
    OF_MESSAGE(progress, FIELD_UINT64),
    OF_MESSAGE(leaving, FIELD_BOOL),
    OF_MESSAGE(hello.role, FIELD_INT, .max = N_ROLES - 1),
    OF_MESSAGE(hello.pid, FIELD_INT),
    OF_MESSAGE(hello.threads, FIELD_INT, .max = 1024),
    OF_MESSAGE(hello.host, FIELD_TEXT),
    OF_MESSAGE(hello.program_version, FIELD_TEXT),
    OF_MESSAGE(hello.rank, FIELD_INT),
    OF_MESSAGE(hello.ranks, FIELD_INT),
    OF_MESSAGE(hello.replica, FIELD_INT),
    OF_MESSAGE(hello.is_own, FIELD_BOOL),
    OF_MESSAGE(hello.launch, FIELD_UINT64),
    OF_MESSAGE(hello.age, FIELD_DOUBLE),
    OF_MESSAGE(rank, FIELD_INT),
    OF_MESSAGE(local_rank, FIELD_INT),
    OF_MESSAGE(local_ranks, FIELD_INT),
    OF_MESSAGE(on_gpu, FIELD_BOOL),
    OF_MESSAGE(world_id, FIELD_TEXT),
    OF_MESSAGE(directory, FIELD_TEXT),
    OF_MESSAGE(patience, FIELD_DOUBLE),
    OF_MESSAGE(wait_status, FIELD_INT),
    OF_MESSAGE(piece.name, FIELD_TEXT),
    OF_MESSAGE(piece.part, FIELD_INT),
    OF_MESSAGE(piece.offset, FIELD_INT64),
    OF_MESSAGE(piece.length, FIELD_INT),
    OF_MESSAGE(piece.asker, FIELD_UINT64),
    OF_MESSAGE(piece.bytes, FIELD_TEXT),
    OF_MESSAGE(text, FIELD_TEXT),
    OF_MESSAGE(checkpoint, FIELD_TEXT),
    OF_MESSAGE(config, FIELD_TEXT),
    OF_MESSAGE(folder, FIELD_TEXT),
    OF_MESSAGE(max_length, FIELD_INT, .max = 1 << 24),
    OF_MESSAGE(unit_samples, FIELD_INT, .max = 2),
    OF_MESSAGE(by_text, FIELD_BOOL),
    OF_MESSAGE(source, FIELD_INT),
    OF_MESSAGE(streams, FIELD_BOOL),
    OF_MESSAGE(planned_bytes, FIELD_INT64),
    OF_MESSAGE(base_use, FIELD_INT, .max = BASE_BORROWED),
    OF_MESSAGE(saved, FIELD_INT, .max = SAVE_AVERAGE),
    OF_MESSAGE(parts, FIELD_INT, .max = PART_COLUMN(N_COLUMNS) - 1),
    OF_MESSAGE(weights.address, FIELD_TEXT),
    OF_MESSAGE(weights.bytes, FIELD_INT64),
    OF_MESSAGE(weights.checksum, FIELD_UINT64),
    OF_MESSAGE(weights.parts, FIELD_TEXT),
    OF_MESSAGE(to_host, FIELD_BOOL),
    OF_MESSAGE(sampling.max_new_tokens, FIELD_INT),
    OF_MESSAGE(sampling.min_new_tokens, FIELD_INT),
    OF_MESSAGE(sampling.top_k, FIELD_INT),
    OF_MESSAGE(sampling.temperature, FIELD_DOUBLE),
    OF_MESSAGE(sampling.top_p, FIELD_DOUBLE),
    OF_MESSAGE(sampling.stop, FIELD_STRINGS),
    OF_MESSAGE(sampling.stop_token_ids, FIELD_TOKENS),
    OF_MESSAGE(sampling.num_beams, FIELD_INT, .max = MAX_BEAMS),
    OF_MESSAGE(sampling.length_penalty, FIELD_DOUBLE),
    OF_MESSAGE(sampling.early_stopping, FIELD_INT, .max = EARLY_STOPPING_NEVER),
    OF_MESSAGE(sampling.top_p_decay, FIELD_DOUBLE),
    OF_MESSAGE(sampling.top_p_min, FIELD_DOUBLE),
    OF_MESSAGE(teaching.vocabulary, FIELD_INT),
    OF_MESSAGE(teaching.top_k, FIELD_INT),
    OF_MESSAGE(loss.kind, FIELD_INT, .max = N_LOSSES - 1),
    OF_MESSAGE(loss.denominator, FIELD_DOUBLE),
    OF_MESSAGE(loss.temperature, FIELD_DOUBLE),
    OF_MESSAGE(loss.clip_low, FIELD_DOUBLE),
    OF_MESSAGE(loss.clip_high, FIELD_DOUBLE),
    OF_MESSAGE(loss.value_clip, FIELD_DOUBLE),
    OF_MESSAGE(loss.importance_cap, FIELD_DOUBLE),
    OF_MESSAGE(loss.entropy_coef, FIELD_DOUBLE),
    OF_MESSAGE(loss.dual_clip, FIELD_DOUBLE),
    OF_MESSAGE(loss.kl_coef, FIELD_DOUBLE),
    OF_MESSAGE(loss.beta, FIELD_DOUBLE),
    OF_MESSAGE(loss.label_smoothing, FIELD_DOUBLE),
    OF_MESSAGE(loss.margin, FIELD_DOUBLE),
    OF_MESSAGE(loss.chosen_token_weight, FIELD_DOUBLE),
    OF_MESSAGE(loss.center_coef, FIELD_DOUBLE),
    OF_MESSAGE(loss.teaching.vocabulary, FIELD_INT),
    OF_MESSAGE(loss.teaching.top_k, FIELD_INT),
    OF_MESSAGE(loss.soft_weight, FIELD_DOUBLE),
    OF_MESSAGE(loss.sample_weight, FIELD_DOUBLE),
    OF_MESSAGE(loss.share, FIELD_DOUBLE),
    OF_MESSAGE(loss.gamma, FIELD_DOUBLE),
    OF_MESSAGE(loss.lambda, FIELD_DOUBLE),
    OF_MESSAGE(loss.finds_values, FIELD_BOOL),
    OF_MESSAGE(loss.mean_of_reply, FIELD_BOOL),
    OF_MESSAGE(loss.kl_estimator, FIELD_INT, .max = N_KL_ESTIMATORS - 1),
    OF_MESSAGE(loss.preference, FIELD_INT, .max = N_PREFERENCES - 1),
    OF_MESSAGE(column, FIELD_INT, .max = N_COLUMNS - 1),
    OF_MESSAGE(backward, FIELD_BOOL),
    OF_MESSAGE(temperature, FIELD_DOUBLE),
    OF_MESSAGE(lr_scale, FIELD_DOUBLE),
    OF_MESSAGE(ends_step, FIELD_BOOL),
    OF_MESSAGE(status, FIELD_INT, .max = BAD_INPUT),
    OF_MESSAGE(error, FIELD_TEXT),
    OF_MESSAGE(unreachable, FIELD_BOOL),
    OF_MESSAGE(misstarted, FIELD_BOOL),
    OF_MESSAGE(out_of_step, FIELD_BOOL),
    OF_MESSAGE(stats.loss, FIELD_DOUBLE),
    OF_MESSAGE(stats.clipped_tokens, FIELD_DOUBLE),
    OF_MESSAGE(stats.accuracy, FIELD_DOUBLE),
    OF_MESSAGE(stats.rewards[0], FIELD_DOUBLE),
    OF_MESSAGE(stats.rewards[1], FIELD_DOUBLE),
    OF_MESSAGE(stats.logprobs[0], FIELD_DOUBLE),
    OF_MESSAGE(stats.logprobs[1], FIELD_DOUBLE),
    OF_MESSAGE(stats.gap, FIELD_DOUBLE),
    OF_MESSAGE(stats.gap_tokens, FIELD_DOUBLE),
    OF_MESSAGE(stats.balance, FIELD_DOUBLE),
    OF_MESSAGE(stats.parts[0], FIELD_DOUBLE),
    OF_MESSAGE(stats.parts[1], FIELD_DOUBLE),
    OF_MESSAGE(stats.order_accuracy, FIELD_DOUBLE),
    OF_MESSAGE(grad_norm, FIELD_DOUBLE),
    OF_MESSAGE(flops, FIELD_DOUBLE),
    OF_MESSAGE(loss_scale, FIELD_DOUBLE),
    OF_MESSAGE(rescaled, FIELD_BOOL),
    OF_MESSAGE(cut_samples, FIELD_INT),
    {0},
};

#define OF_SAMPLE(member, kind, in_part)                           \
    {                                                              \
#member, offsetof(Sample, member), kind, .part = (in_part) \
    }
#define COLUMN(name, column)                                                               \
    {                                                                                      \
        name, offsetof(Sample, columns[column]), FIELD_FLOATS, .part = PART_COLUMN(column) \
    }

static const Field sample_fields[] = {
    OF_SAMPLE(id, FIELD_INT64, 0),
    OF_SAMPLE(prompt, FIELD_TOKENS, PART_PROMPT),
    OF_SAMPLE(key, FIELD_UINT64, PART_PROMPT),
    OF_SAMPLE(greedy, FIELD_BOOL, PART_PROMPT),
    OF_SAMPLE(reply, FIELD_TOKENS, PART_REPLY),
    OF_SAMPLE(truncated, FIELD_BOOL, PART_REPLY),
    OF_SAMPLE(version, FIELD_INT64, PART_REPLY),
    OF_SAMPLE(response, FIELD_TEXT, PART_RESPONSE),
    OF_SAMPLE(prompt_text, FIELD_TEXT, PART_QUESTION),
    OF_SAMPLE(conversation, FIELD_TEXT, PART_QUESTION),
    OF_SAMPLE(label, FIELD_TEXT, PART_QUESTION),
    OF_SAMPLE(score, FIELD_FLOAT, PART_SCORE),
    OF_SAMPLE(reference_total, FIELD_DOUBLE, PART_PAIR),
    OF_SAMPLE(margin, FIELD_DOUBLE, PART_PAIR),
    OF_SAMPLE(places, FIELD_TOKENS, PART_REPLY),
    OF_SAMPLE(second_segment, FIELD_INT, PART_PROMPT),
    OF_SAMPLE(targets, FIELD_FLOATS, PART_PROMPT),
    OF_SAMPLE(documents, FIELD_TOKENS, PART_REPLY),
    OF_SAMPLE(resets_attention, FIELD_BOOL, PART_REPLY),
    OF_SAMPLE(resets_positions, FIELD_BOOL, PART_REPLY),
    OF_SAMPLE(teacher_probs, FIELD_FLOATS, PART_TEACHER),
    OF_SAMPLE(teacher_ids, FIELD_TOKENS, PART_TEACHER),
    COLUMN("sampler_logprob", SAMPLER_LOGPROB),
    COLUMN("old_logprob", OLD_LOGPROB),
    COLUMN("reference_logprob", REFERENCE_LOGPROB),
    COLUMN("entropy", ENTROPY),
    COLUMN("value", VALUE),
    COLUMN("advantage", ADVANTAGE),
    COLUMN("return", RETURN),
    COLUMN("reward", TOKEN_REWARD),
    COLUMN("untrained", UNTRAINED),
    {0},
};

static int append_packed(void *text, const char *bytes, size_t length)
{
    text_append(text, bytes, length);
    return 0;
}

Text message_encode(const Message *message)
{
    Text bytes = {0};
    msgpack_packer packer;
    msgpack_packer_init(&packer, &bytes, append_packed);
    msgpack_pack_array(&packer, 3);
    msgpack_pack_int(&packer, PROTOCOL_VERSION);
    fields_pack(&packer, message_fields, message, 0);
    msgpack_pack_array(&packer, (size_t)message->batch.n);
    for (int i = 0; i < message->batch.n; i++)
        fields_pack(&packer, sample_fields, &message->batch.samples[i], message->parts);
    return bytes;
}

static Status check_columns(const Sample *sample, Error *err)
{
    for (int column = 0; column < N_COLUMNS; column++)
        if (sample->columns[column].at && sample->columns[column].n != sample->reply.n)
            return failure(err, "sample %lld has %d numbers for %d tokens", (long long)sample->id,
                           sample->columns[column].n, sample->reply.n);
    return OK;
}

static bool is_fraction(double x)
{
    return x >= 0 && x <= 1;
}

static Status check_ranges(const Message *m, Error *err)
{
    if (!isfinite(m->sampling.length_penalty) || !is_fraction(m->sampling.top_p_decay) ||
        !is_fraction(m->sampling.top_p_min))
        return failure(err, "a sampling setting is out of range");
    if (!is_fraction(m->loss.share))
        return failure(err, "the loss's share of its update is out of range");
    if (m->teaching.top_k > m->teaching.vocabulary ||
        m->loss.teaching.top_k > m->loss.teaching.vocabulary || !is_fraction(m->loss.soft_weight))
        return failure(err, "a setting of distillation is out of range");
    return OK;
}

static Status read_message(Message *out, const msgpack_object *root, Error *err)
{
    const msgpack_object *items = root->via.array.ptr;
    if (root->type != MSGPACK_OBJECT_ARRAY || root->via.array.size == 0 ||
        items[0].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return failure(err, "no protocol version");
    if (items[0].via.u64 != PROTOCOL_VERSION)
        return bad_input(err,
                         "the other side speaks protocol version %llu, and this one version %d; "
                         "use the same release of Troupe on both",
                         (unsigned long long)items[0].via.u64, PROTOCOL_VERSION);
    if (root->via.array.size != 3 || items[2].type != MSGPACK_OBJECT_ARRAY)
        return failure(err, "no list of samples");
    TRY(fields_unpack(out, message_fields, &items[1], err));
    TRY(check_ranges(out, err));
    for (uint32_t i = 0; i < items[2].via.array.size; i++) {
        Sample *sample = batch_add(&out->batch);
        sample->id = 0;
        TRY(fields_unpack(sample, sample_fields, &items[2].via.array.ptr[i], err));
        if (out->type != MESSAGE_REPLY)
            TRY(check_columns(sample, err));
        if (out->type != MESSAGE_REPLY && out->type != MESSAGE_FINISHED)
            TRY(sample_check_marks(sample, err));
    }
    return OK;
}

Status message_decode(Message *out, const char *bytes, size_t length, Error *err)
{
    *out = (Message){0};
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    size_t offset = 0;
    bool parsed = length <= MAX_MESSAGE_BYTES && packed_counts_fit(bytes, length) &&
                  msgpack_unpack_next(&unpacked, bytes, length, &offset) == MSGPACK_UNPACK_SUCCESS;
    Status status = parsed ? read_message(out, &unpacked.data, err) : failure(err, "not msgpack");
    msgpack_unpacked_destroy(&unpacked);
    if (status == OK)
        return OK;
    message_free(out);
    return status == BAD_INPUT ? status : error_wrap(status, err, "bad message");
}

void message_free(Message *message)
{
    fields_free(message, message_fields);
    batch_free(&message->batch);
    *message = (Message){0};
}

Status message_deliver(Message *reply, Batch *batch, Error *err)
{
    if (reply->batch.n != batch->n)
        return failure(err, "%d results for %d samples", reply->batch.n, batch->n);
    for (int i = 0; i < batch->n; i++) {
        if (reply->batch.samples[i].id != batch->samples[i].id)
            return failure(err, "result %d is for another sample", i);
        fields_swap(&batch->samples[i], &reply->batch.samples[i], sample_fields, reply->parts);
        TRY(check_columns(&batch->samples[i], err));
    }
    return OK;
}
