/* The program's commands. Each gets the arguments that follow its name. */
#pragma once

#include "actors/cli/arguments.h"

Status command_run(int argc, char **argv, Error *err);
Status command_check(int argc, char **argv, Error *err);
Status command_eval(int argc, char **argv, Error *err);
Status command_fetch(int argc, char **argv, Error *err);
Status command_status(int argc, char **argv, Error *err);
Status command_scale(int argc, char **argv, Error *err);
Status command_stop(int argc, char **argv, Error *err);
Status command_listen(int argc, char **argv, Error *err);
Status command_generate(int argc, char **argv, Error *err);
Status command_chat(int argc, char **argv, Error *err);
Status command_score(int argc, char **argv, Error *err);
Status command_actor(int argc, char **argv, Error *err);
Status command_tokenize(int argc, char **argv, Error *err);
Status command_export(int argc, char **argv, Error *err);
Status command_report(int argc, char **argv, Error *err);
Status command_doctor(int argc, char **argv, Error *err);
