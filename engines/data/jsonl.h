#pragma once

#include "engines/data/row_reader.h"
