// The CPU schedule of a fused kernel: a work item makes a band of rows, sixteen cells at a time.
// The generator supplies PARAMETERS, and for each grid of output cells a `cell` and a `run` function.
// `cell` makes one cell, and `run` makes a run of sixteen with vector code. Where a run would reach outside
// the frame, `run` returns false, and those cells are then made one at a time.

#define SINGLY(grid, left, right, top, bottom) \
    for (int j = top; j < bottom; j++) for (int i = left; i < right; i++) cell_##grid(THIS_FRAME, i, j);

// Runs start at multiples of ALIGNMENT, and leave out MARGIN cells at each end of a row. The last run overlaps the one
// before it, so that the tail of a row costs no more than another run.
#define LAST_RUN(length) ((length - 16) & -ALIGNMENT)

#if TRANSPOSED
// Here a run is a square of 16 x 16 cells. A band's squares are made in the order that follows the input's rows.
#define RUNS(grid) \
    int lowest = LAST_RUN(bottom); \
    if (lowest < 0) covered = 0; \
    for (int x = MARGIN; x < covered; x += 16) \
        for (int y = top; y < lowest + 16; y += 16) \
            if (!run_##grid(THIS_FRAME, words, MIN(x, last), MIN(y, lowest))) \
                SINGLY(grid, x, MIN(x + 16, covered), y, MIN(y + 16, bottom)) \
    SINGLY(grid, MARGIN, covered, lowest + 16, bottom)
#else
// The inner loop has no function call, since a call would push its variables out of registers. The mask
// changes no position, and only tells the compiler of the alignment.
#define RUNS(grid) \
    for (int y = top; y < bottom; y++) \
        for (int x = MARGIN; x < covered; x += 16) { \
            while (x < covered && run_##grid(THIS_FRAME, words, MIN(x, last) & -ALIGNMENT, y)) x += 16; \
            SINGLY(grid, x, MIN(x + 16, covered), y, y + 1) \
        }
#endif

#define BAND_OF_GRID(grid, columns, rows, shift_y) { \
    int top = first >> shift_y, bottom = MIN(top + (STEP >> shift_y), rows); \
    int last = LAST_RUN(columns - MARGIN), covered = last < 0 ? 0 : last + 16; \
    RUNS(grid) \
    SINGLY(grid, 0, MIN(MARGIN, covered), top, bottom) \
    SINGLY(grid, covered, columns, top, bottom) \
}

WORKER void work(FRAME, int band) {
    // From a private copy the compiler keeps sizes in registers. Otherwise it loads them again after each store.
    int words[WORDS];
    UNROLL for (int at = 0; at < WORDS; at++) words[at] = geometry[at];
    PARAMETERS(words)
    // The grids take turns, STEP rows at a time, so that the later ones find their input in the first-level cache.
    for (int first = band * BAND; first < (band + 1) * BAND; first += STEP) {
        EACH_GRID(BAND_OF_GRID)
    }
}

__kernel void fused(BATCH) {
    LOCATE_FRAME(get_global_id(1))
    work(THIS_FRAME, get_global_id(0));
}
