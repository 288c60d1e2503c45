// The CPU schedule of a fused kernel: a work item makes a band of rows, sixteen cells at a time.
// The generator supplies PARAMETERS, and for each grid of output cells a `cell` and a `run` function.

#define BAND_OF_GRID(grid, columns, rows, shift_y) { \
    int top = band * (BAND >> shift_y), bottom = MIN(top + (BAND >> shift_y), rows); \
    /* The last run steps back to end at the edge, so that a tail costs no more than any other run. */ \
    int last = (columns - 16) & ~1, runs = last < 0 ? 0 : (last + 15) / 16 + 1; \
    EACH_RUN(y, top, bottom, run, runs) run_##grid(in, out, geometry, MIN(run * 16, last), y); \
    for (int y = top; y < bottom; y++) \
        for (int x = last < 0 ? 0 : last + 16; x < columns; x++) cell_##grid(in, out, geometry, x, y); \
}

// Whichever order walks along the input's rows.
#if TRANSPOSED
#define EACH_RUN(y, top, bottom, run, runs) for (int run = 0; run < runs; run++) for (int y = top; y < bottom; y++)
#else
#define EACH_RUN(y, top, bottom, run, runs) for (int y = top; y < bottom; y++) for (int run = 0; run < runs; run++)
#endif

WORKER void work(FRAME, int band) {
    PARAMETERS
    EACH_GRID(BAND_OF_GRID)
}

__kernel void fused(BATCH) {
    LOCATE_FRAME(get_global_id(1))
    work(in, out, geometry, get_global_id(0));
}
