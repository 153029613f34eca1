/* Gives a saved model the files of its tokenizer; tokenizer.h declares these. */
#include <dirent.h>

#include "base/files.h"
#include "base/memory.h"
#include "engines/text/tokenizer.h"

static Status copy_if_present(const char *from_folder, const char *to_folder, const char *name,
                              Error *err)
{
    Path from = path_join(from_folder, name);
    if (!is_file(from.text))
        return OK;
    TRY(folder_create(to_folder, err));
    return file_copy(from.text, path_join(to_folder, name).text, err);
}

static Status copy_named_templates(const char *from_folder, const char *to_folder, Error *err)
{
    static const char name[] = "additional_chat_templates";
    Path from = path_join(from_folder, name), to = path_join(to_folder, name);
    DIR *listing = opendir(from.text);
    if (!listing)
        return OK;
    Status status = OK;
    for (const struct dirent *entry; !status && (entry = readdir(listing));)
        status = copy_if_present(from.text, to.text, entry->d_name, err);
    closedir(listing);
    return status;
}

Status tokenizer_copy_files(const char *from_folder, const char *to_folder, Error *err)
{
    static const char *const names[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.txt",
                                        "vocab.json",
                                        "merges.txt",
                                        "tokenizer.model",
                                        "spiece.model",
                                        "chat_template.jinja"};
    for (size_t i = 0; i < LENGTH(names); i++)
        TRY(copy_if_present(from_folder, to_folder, names[i], err));
    return copy_named_templates(from_folder, to_folder, err);
}

Status tokenizer_set_pad_token(const char *folder, Slice token, Error *err)
{
    Path path = path_join(folder, "tokenizer_config.json");
    json_t *settings;
    if (is_file(path.text))
        TRY(json_read_object(path.text, &settings, err));
    else
        settings = json_object();
    json_object_set_new(settings, "pad_token", json_stringn(token.bytes, token.length));
    Status status = json_write_object(path.text, settings, err);
    json_decref(settings);
    return status;
}
