#include "engines/text/chat_template.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"
#include "engines/text/added_tokens.h"
#include "engines/text/jinja/jinja.h"

static const char PLAIN[] = "{% for message in messages %}\n"
                            "{{ message.role | capitalize }}: {{ message.content }}"
                            "{{ eos_token if message.role == 'assistant' }}\n\n"
                            "{% endfor %}\n"
                            "{% if add_generation_prompt %}Assistant:{% endif %}\n";

typedef struct {
    bool exists;
    Text source;
    Jinja *compiled; /* If NULL, `problem` says why. */
    Error problem;
} Variant;

struct ChatTemplate {
    Variant usual, for_tools;
    bool is_plain;
    json_t *special_tokens;
};

static void variant_free(Variant *variant)
{
    text_free(&variant->source);
    jinja_destroy(variant->compiled);
    *variant = (Variant){0};
}

static void compile(Variant *variant, const char *name, Slice source)
{
    size_t mark = slice_starts_with(source, slice_from("\xEF\xBB\xBF")) ? 3 : 0;
    variant->exists = true;
    slice_append(&variant->source, slice_part(source, mark, source.length));
    jinja_compile(&variant->compiled, name, &variant->source, &variant->problem);
}

static void read_file(Variant *variant, const char *path)
{
    Text source;
    variant->exists = true;
    if (file_read(path, JINJA_MAX_SOURCE_BYTES, &source, &variant->problem))
        return;
    compile(variant, path, slice_of(&source));
    text_free(&source);
}

/* The setting is one template, or a list of {name, template}. */
static const json_t *named_template(const json_t *setting, const char *name)
{
    for (size_t i = 0; i < json_array_size(setting); i++)
        if (string_is(json_member_string(json_array_get(setting, i), "name"), name))
            return json_object_get(json_array_get(setting, i), "template");
    return string_is(name, "default") ? setting : NULL;
}

static void read_setting(Variant *variant, const char *folder, const json_t *source)
{
    Path where = path_join(folder, "tokenizer_config.json: chat_template");
    variant->exists = source;
    if (json_is_string(source))
        compile(variant, where.text, json_slice(source));
    else
        error_set(&variant->problem,
                  "%s is neither a string nor a list with a template named \"default\"; give a "
                  "file with the key chat_template",
                  where.text);
}

static json_t *special_tokens(const json_t *settings, Slice eos)
{
    json_t *tokens = json_object(), *token;
    const char *key;
    if (eos.length)
        json_object_set_new(tokens, "eos_token", json_stringn(eos.bytes, eos.length));
    const json_t *groups[] = {settings, json_object_get(settings, "extra_special_tokens")};
    for (size_t i = 0; i < LENGTH(groups); i++) {
        json_object_foreach((json_t *)groups[i], key, token)
        {
            Slice text = token_content(token);
            if (ends_with(key, "_token") && text.length)
                json_object_set_new(tokens, key, json_stringn(text.bytes, text.length));
        }
    }
    return tokens;
}

ChatTemplate *chat_template_load(const char *folder, const json_t *settings, Slice opening,
                                 Slice eos)
{
    ChatTemplate *template = NEW(ChatTemplate, 1);
    template->special_tokens = special_tokens(settings, eos);
    Path file = path_join(folder, "chat_template.jinja");
    Path tools_file = path_join(folder, "additional_chat_templates/tool_use.jinja");
    const json_t *setting = json_object_get(settings, "chat_template");
    if (is_file(file.text)) {
        read_file(&template->usual, file.text);
        if (is_file(tools_file.text))
            read_file(&template->for_tools, tools_file.text);
    } else if (setting && !json_is_null(setting) && !string_is(json_string_value(setting), "")) {
        read_setting(&template->usual, folder, named_template(setting, "default"));
        read_setting(&template->for_tools, folder, named_template(setting, "tool_use"));
    } else {
        char *source = string_format("%.*s%s", (int)opening.length, opening.bytes, PLAIN);
        compile(&template->usual, "the plain chat template", slice_from(source));
        template->is_plain = true;
        free(source);
    }
    return template;
}

Status chat_template_replace(ChatTemplate *template, const char *path, Error *err)
{
    variant_free(&template->usual);
    variant_free(&template->for_tools);
    template->is_plain = false;
    read_file(&template->usual, path);
    if (!template->usual.compiled)
        return bad_input(err, "%s", template->usual.problem.message);
    if (!strstr(chat_template_source(template).bytes, "messages"))
        return bad_input(err, "%s is no chat template: it never reads `messages`", path);
    return OK;
}

void chat_template_destroy(ChatTemplate *template)
{
    if (!template)
        return;
    variant_free(&template->usual);
    variant_free(&template->for_tools);
    json_decref(template->special_tokens);
    free(template);
}

bool chat_template_is_plain(const ChatTemplate *template)
{
    return template->is_plain;
}

Slice chat_template_source(const ChatTemplate *template)
{
    return slice_of(&template->usual.source);
}

bool chat_template_mentions(const ChatTemplate *template, const char *name)
{
    return slice_find(slice_of(&template->usual.source), slice_from(name)) ||
           slice_find(slice_of(&template->for_tools.source), slice_from(name));
}

Status chat_template_render(const ChatTemplate *template, const Conversation *conversation,
                            bool add_generation_prompt, Text *out, Error *err)
{
    bool has_tools = json_is_array(json_object_get(conversation->variables, "tools"));
    const Variant *variant =
        has_tools && template->for_tools.exists ? &template->for_tools : &template->usual;
    if (!variant->compiled)
        return bad_input(err, "%s", variant->problem.message);
    json_t *variables = json_pack("{snsn}", "tools", "documents");
    json_object_update(variables, template->special_tokens);
    json_object_update(variables, conversation->variables);
    json_object_set(variables, "messages", conversation->messages);
    json_object_set_new(variables, "add_generation_prompt", json_boolean(add_generation_prompt));
    Status status = jinja_render(variant->compiled, variables, out, err);
    json_decref(variables);
    return status;
}
