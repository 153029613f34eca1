/* The input is a Jinja template, which is rendered for a conversation with tools. */
#include "engines/text/jinja/jinja.h"
#include "tests/fuzz/targets.h"

static const char variables_text[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief.\\n\"},"
    " {\"role\": \"user\", \"content\": \"\\u00dfh\\u00e9 \\u4e16\\ud83d\\ude00 a,b\"},"
    " {\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"n\": -1.5e300}]}],"
    " \"tools\": [{\"name\": \"f\", \"args\": {\"x\": [1, 2.5, true]}}, {}],"
    " \"add_generation_prompt\": true, \"bos_token\": \"<s>\", \"eos_token\": \"\","
    " \"big\": 9223372036854775807, \"small\": -9223372036854775808}";

void fuzz_template(Slice input)
{
    static json_t *variables;
    if (!variables)
        variables = json_loads(variables_text, 0, NULL);
    assert(variables);
    Error err;
    Jinja *jinja;
    Text source = text_from(input.bytes, input.length), out = {0};
    if (jinja_compile(&jinja, "template", &source, &err) == OK &&
        jinja_render(jinja, variables, &out, &err) == OK)
        assert(is_utf8(&out));
    jinja_destroy(jinja);
    text_free(&out);
    text_free(&source);
}
