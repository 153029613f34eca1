/* An actor's process. */
#pragma once

#include "protocol/message.h"

/* Serves the scheduler at `address` until it says stop. */
Status actor_serve(Role role, const char *address, Error *err);
