/* The `logging` section. */
#pragma once

typedef struct {
    int samples; /* Or ALL. */
} LoggingConfig;
