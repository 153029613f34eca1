/* The input is one message. What decodes must encode to bytes that come back the same. */
#include <string.h>

#include "protocol/message.h"
#include "tests/fuzz/targets.h"

static void check_round_trip(Message *message)
{
    Error err;
    Message copy;
    Text bytes = message_encode(message);
    /* This fails where `parts` left out a reply and kept its columns. */
    if (message_decode(&copy, bytes.data, bytes.length, &err) == OK) {
        Text again = message_encode(&copy);
        assert(again.length == bytes.length && memcmp(again.data, bytes.data, bytes.length) == 0);
        text_free(&again);
        if (message_deliver(&copy, &message->batch, &err) == OK)
            assert(batch_trained_tokens(&message->batch) <= batch_reply_tokens(&message->batch));
    }
    message_free(&copy);
    text_free(&bytes);
}

void fuzz_message(Slice input)
{
    Error err;
    Message message;
    if (message_decode(&message, input.bytes, input.length, &err) == OK)
        check_round_trip(&message);
    message_free(&message);
}
