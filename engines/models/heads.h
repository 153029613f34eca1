/* Which head a model has: the one that its files name, or the one that a run asks for. */
#pragma once

#include "engines/models/family.h"
#include "engines/models/task.h"

/* From config.json's class name. Refuses a model that cannot serve the use. */
void head_read(Settings *settings, Architecture *shape, ModelUse use);
/* The labels and problem in config.json; none unless it has a classifier. Free the labels. */
Task head_stored_task(const Architecture *shape);
/* Completes a shape read for a masked model or a new classifier, and leaves any other alone. A
 * stored classifier is kept if its labels agree with the task's. */
Status head_take_task(Architecture *shape, const Task *task, Error *err);
/* As model_create_sharded, with that step. */
Status model_create_for_task(Model **out, Device *device, const Mesh *mesh, const char *folder,
                             ModelUse use, const Task *task, Error *err);
/* Marks the declared parameters that start at random, or may. */
void head_mark_new(Model *model);
/* Whether a stored tensor belongs to a head that the model may do without. */
bool head_leaves_behind(const Architecture *shape, const char *name);
/* Names the head in the config.json of an export. */
void head_export(const Architecture *shape, json_t *config);
