/* Takes the place of table_rows.c in a build without libcsv, which conda-forge does not have. */
#include "engines/data/formats/format.h"

#ifdef TROUPE_WITHOUT_CSV
static Status refuse(RowReader *reader, Error *err)
{
    return bad_input(err,
                     "%s: this build has no libcsv, so it reads no CSV or TSV; save the rows as "
                     "JSONL or Parquet, or install libcsv and build Troupe again",
                     reader->name);
}

const RowFormat TABLE_ROWS = {.state_size = 1, .open = refuse, .next = refuse};
#endif
