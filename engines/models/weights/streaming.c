#include "engines/models/weights/streaming.h"

#include <stdlib.h>

#include "engines/models/weights/rows.h"

Status segment_stream(const Param *param, const Segment *segment, SegmentVisitor fill,
                      void *context, SegmentSink sink, Error *err)
{
    TensorInfo info = segment_info(param, segment);
    int width = info.rank == 2 ? (int)info.shape[1] : 1;
    size_t total = tensor_info_count(info);
    size_t most = MIN(total, size_product((size_t)rows_at_once(width), (size_t)width));
    float *values = NEW(float, most);
    Status status = OK;
    for (size_t first = 0; first < total && status == OK; first += most) {
        size_t count = MIN(most, total - first);
        status = fill(context, first, count, values, err);
        if (status == OK)
            status = sink.take(sink.context, first, count, values, err);
    }
    free(values);
    return status;
}
