#include "actors/cli/advice.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/shell.h"

char *printable(const char *text)
{
    text = text ? text : "-";
    Text shown = text_from("", 0);
    while (*text) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        bool plain = length > 0 && utf8proc_category(point) != UTF8PROC_CATEGORY_CC &&
                     utf8proc_category(point) != UTF8PROC_CATEGORY_CF;
        text_append(&shown, plain ? text : "?", plain ? (size_t)length : 1);
        text += length > 0 ? length : 1;
    }
    return shown.data;
}

static Text command_for(const LiveRun *run, const char *name)
{
    Text command = {0};
    text_appendf(&command, "troupe %s", name);
    if (run->key_file) {
        shell_append_word(&command, "--key-file");
        shell_append_word(&command, run->key_file);
    }
    if (run->target[0] == '-')
        shell_append_word(&command, "--");
    shell_append_word(&command, run->target);
    return command;
}

static const json_t *find_role(const json_t *status, const char *name)
{
    const json_t *roles = json_object_get(status, "roles");
    for (size_t i = 0; i < json_array_size(roles); i++)
        if (string_is(json_member_string(json_array_get(roles, i), "role"), name))
            return json_array_get(roles, i);
    return NULL;
}

const char *role_to_add(const json_t *status)
{
    static const Role replicable[] = {GENERATOR, REFERENCE, REWARD};
    const char *choice = NULL;
    for (size_t i = 0; i < LENGTH(replicable); i++) {
        const char *name = role_name(replicable[i]);
        if (find_role(status, name) &&
            (!choice || string_is(name, json_member_string(status, "bottleneck"))))
            choice = name;
    }
    return choice;
}

char *join_command(const json_t *status)
{
    const char *role = role_to_add(status), *address = json_member_string(status, "address"),
               *key_file = json_member_string(status, "key_file");
    if (!role || !address || !key_file || member_integer(find_role(status, role), "ranks") > 1)
        return NULL;
    Text command = {0};
    text_appendf(&command, "troupe actor %s --join", role);
    shell_append_word(&command, address);
    shell_append_word(&command, "--key-file");
    shell_append_word(&command, key_file);
    return command.data;
}

char *scale_command(const LiveRun *run)
{
    const char *role = role_to_add(run->status);
    if (!string_is(role, json_member_string(run->status, "bottleneck")))
        return NULL;
    Text command = command_for(run, "scale");
    text_appendf(&command, " %s=%lld", role,
                 member_integer(find_role(run->status, role), "replicas") + 1);
    return command.data;
}

char *listen_command(const LiveRun *run)
{
    if (!role_to_add(run->status) || json_member_string(run->status, "address"))
        return NULL;
    Text command = command_for(run, "listen");
    shell_append_word(&command, "0.0.0.0:7000");
    return command.data;
}

void print_advice(const char *purpose, char *command)
{
    if (!command)
        return;
    char *shown = printable(command);
    printf("%s\n  %s\n", purpose, shown);
    free(shown);
    free(command);
}
