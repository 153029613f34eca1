#include "actors/config/variables.h"

#include <stdlib.h>
#include <string.h>

static bool is_in_reward_map(const char *key)
{
    if (!key_is_beneath(key, "reward"))
        return false;
    key += strlen(key_is_beneath(key, "reward.sources") ? "reward.sources" : "reward");
    key += strspn(key, ".0123456789");
    return key_is_beneath(key, "body") || key_is_beneath(key, "headers_env") ||
           key_is_beneath(key, "query_env");
}

bool is_variable(const char *key)
{
    return key_is_beneath(key, "data.template_args") || key_is_beneath(key, "template_args") ||
           key_is_beneath(key, "custom.args") || is_in_reward_map(key);
}

json_t *variable_from_scalar(const char *text, bool is_plain)
{
    if (!is_plain)
        return json_string(text);
    if (yaml_boolean(text) >= 0)
        return json_boolean(yaml_boolean(text));
    json_t *number = json_loads(text, JSON_DECODE_ANY, NULL);
    if (json_is_number(number))
        return number;
    json_decref(number);
    return json_string(text);
}

char *variables_gather(const Settings *settings, const char *key)
{
    json_t *root = json_object();
    for (size_t i = 0; i < settings->n; i++) {
        const Setting *setting = &settings->items[i];
        if (!key_is_beneath(setting->key, key) || !setting->variable)
            continue;
        json_t *map = root;
        const char *name = setting->key + strlen(key) + 1;
        for (const char *dot; (dot = strchr(name, '.')); name = dot + 1) {
            if (!json_is_object(json_object_getn(map, name, (size_t)(dot - name))))
                json_object_setn_new(map, name, (size_t)(dot - name), json_object());
            map = json_object_getn(map, name, (size_t)(dot - name));
        }
        json_object_set_new(map, name, json_deep_copy(setting->variable));
    }
    char *text = json_object_size(root) ? json_dumps(root, 0) : NULL;
    json_decref(root);
    return text;
}
