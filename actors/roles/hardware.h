/* From a role's placement to the device that it computes on. */
#pragma once

#include "actors/config/config.h"
#include "kernels/device.h"

/* Settles `auto` in device and precision. Messages put `section`, such as "policy.", before keys.
 */
Status hardware_settle(Placement *placement, const char *section, Error *err);
/* For a settled placement. */
Status hardware_open(Device **out, const Placement *placement, Error *err);
