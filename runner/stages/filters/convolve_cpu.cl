// All of convolve, for sliding_cpu.cl. The last pass sums padded rows of floats.
// If the kernel is separable, that is one row, which the vertical pass makes from the input. Otherwise it is a ring
// of the window's rows, each of which is converted once.

#define VECTORS (BLOCK / LANES)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; v++)
typedef VECTOR(IN_T, LANES) samples UNALIGNED;
typedef VECTOR(float, LANES) floats UNALIGNED;
typedef VECTOR(SUM_T, LANES) sums;

#define LOADED(row, v) CAST(((__global const samples *)(row))[v], sums)

#ifdef VERTICAL_TERMS
#define KEPT_ROWS 1
#else
#define KEPT_ROWS WINDOW_HEIGHT
#endif

// With the zero border, the table ends in a row of zeros.
INLINE __global const IN_T *row_or_zeros(Strip strip, int y, __global const int *table) {
    return IS_ZERO(y, strip.height) ? (__global const IN_T *)(table + ZEROS) : input_row(strip, y);
}

#ifdef VERTICAL_TERMS
INLINE void fill_row(Strip strip, int y, __global const int *table, float *restrict padded) {
    __global const int *terms = table + 3 * TERMS;
    __global const IN_T *rows[VERTICAL_TERMS + 1][2];
    for (int term = 0; term < VERTICAL_TERMS; term++) {
        rows[term][0] = row_or_zeros(strip, y - ABOVE + ROW(terms, term), table);
        rows[term][1] = row_or_zeros(strip, y - ABOVE + WINDOW_HEIGHT - 1 - ROW(terms, term), table);
    }
    EACH_BLOCK(x, strip.read, BLOCK) {
        N(float) totals[VECTORS];
        EACH_VECTOR(v) totals[v] = START;
        for (int term = 0; term < VERTICAL_PAIRS; term++)
            EACH_VECTOR(v) totals[v] +=
                WEIGHT(terms, term) * CAST(LOADED(rows[term][0] + x, v) + LOADED(rows[term][1] + x, v), N(float));
        for (int term = VERTICAL_PAIRS; term < VERTICAL_TERMS; term++)
            EACH_VECTOR(v) totals[v] += WEIGHT(terms, term) * CAST(LOADED(rows[term][0] + x, v), N(float));
        EACH_VECTOR(v) ((floats *)(padded + strip.before + x))[v] = totals[v];
    }
    PAD(padded, strip)
}
#else
INLINE void fill_row(Strip strip, int y, __global const int *table, float *restrict padded) {
    __global const IN_T *row = row_or_zeros(strip, y, table);
    EACH_BLOCK(x, strip.read, BLOCK)
        EACH_VECTOR(v) ((floats *)(padded + strip.before + x))[v] = CAST(LOADED(row + x, v), N(float));
    PAD(padded, strip)
}
#endif

WORKER void work(const Strip *given, __global const int *restrict table) {
    Strip strip = *given;
    float kept[KEPT_ROWS][PADDED_ROW] ALIGNED;
    for (int row = 0; row < KEPT_ROWS - 1; row++) fill_row(strip, strip.top - ABOVE + row, table, kept[row]);
    for (int y = strip.top; y < strip.bottom; y++) {
        int oldest = (y - strip.top) % KEPT_ROWS, lowest = y - ABOVE + WINDOW_HEIGHT - 1;
        fill_row(strip, KEPT_ROWS > 1 ? lowest : y, table, kept[(oldest + KEPT_ROWS - 1) % KEPT_ROWS]);
        int places[TERMS + PAIRS + 1];
        for (int term = 0; term < TERMS; term++) {
            int row = ROW(table, term), column = COLUMN(table, term);
            places[term] = (oldest + row) % KEPT_ROWS * PADDED_ROW + column * CHANNELS;
            if (term < PAIRS)
                places[TERMS + term] =
                    (oldest + KEPT_ROWS - 1 - row) % KEPT_ROWS * PADDED_ROW + (WINDOW_WIDTH - 1 - column) * CHANNELS;
        }
        __global const IN_T *next = input_row(strip, lowest + 1);
        __global OUT_T *out = output_row(strip, y);
        EACH_BLOCK(x, strip.made, BLOCK) {
            PREFETCH(next + x, BLOCK, 0)
            PREFETCH(out + strip.width * CHANNELS + x, BLOCK, 1)
#define TAP(place, v) ((const floats *)(kept[0] + x + places[place]))[v]
            N(float) totals[VECTORS];
            EACH_VECTOR(v) totals[v] = START;
            for (int term = 0; term < PAIRS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * (TAP(term, v) + TAP(TERMS + term, v));
            for (int term = PAIRS; term < TERMS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * TAP(term, v);
            typedef VECTOR(OUT_T, LANES) results UNALIGNED;
            EACH_VECTOR(v) ((__global results *)(out + x))[v] = CAST(FINISHED(totals[v]), results);
        }
    }
}
