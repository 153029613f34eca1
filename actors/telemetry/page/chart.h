/* Line charts, as SVG. */
#pragma once

#include "actors/telemetry/page/record.h"

typedef enum {
    CURVE_NOISY, /* A moving mean, over the faint values. */
    CURVE_CLOUD, /* Likewise, but the values are dots, and the mean is in order of x. */
    CURVE_MARKS, /* Each value marked, on a dashed line. */
} CurveStyle;

typedef struct {
    const Series *series;
    CurveStyle style;
    int colour;
} Curve;

/* Appends a figure, unless no curve has a point. Its size does not grow with a run's length. */
void chart_append(Text *out, const char *title, const char *x_label, const Curve *curves, int n);
