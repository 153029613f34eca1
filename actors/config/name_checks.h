/* Refuses a setting of a key that is unknown or unsupported, and says which may be meant. */
#pragma once

#include "actors/config/values.h"

Status check_names(const KeyTable *table, const Settings *settings, Error *err);
