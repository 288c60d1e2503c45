// All of convolve, for sliding_cpu.cl. The last pass sums padded rows of floats.
// If the kernel is separable, the vertical pass makes GROUP of those at a time from the input. Otherwise they are a
// ring of the window's rows, each of which is converted once.

#define VECTORS (BLOCK / LANES)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; v++)
typedef VECTOR(IN_T, LANES) samples UNALIGNED;
typedef VECTOR(float, LANES) floats UNALIGNED;
typedef VECTOR(SUM_T, LANES) sums;

#define LOADED(row, v) CAST(((__global const samples *)(row))[v], sums)

#if TERMS <= 9 && VERTICAL_TERMS <= 9
#define UNROLL_FEW UNROLL
#else
#define UNROLL_FEW
#endif

INLINE void store(__global OUT_T *out, float_32 totals) {
#if defined __AVX2__ && defined OUT_PEAK && OUT_FLOOR == 0
    // Packing saturates at 0, and the conversion makes a negative number of NaN.
    totals = totals > OUT_PEAK ? (float_32)OUT_PEAK : totals;
#define EIGHT(at) __builtin_ia32_cvtps2dq256(__builtin_shufflevector( \
        totals, totals, at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6, at + 7))
    short16 low = __builtin_ia32_packusdw256(EIGHT(0), EIGHT(8)), high = __builtin_ia32_packusdw256(EIGHT(16), EIGHT(24));
    typedef long4 packed UNALIGNED;
    if (sizeof(OUT_T) == 1) {
        int8 bytes = __builtin_astype(__builtin_ia32_packuswb256(low, high), int8);
        *(__global packed *)out = __builtin_astype(bytes.s04152637, long4);
    } else {
        ((__global packed *)out)[0] = __builtin_astype(low, long4).s0213;
        ((__global packed *)out)[1] = __builtin_astype(high, long4).s0213;
    }
#else
    typedef VECTOR(OUT_T, LANES) results UNALIGNED;
    *(__global results *)out = CAST(FINISHED(totals), results);
#endif
}

#ifdef VERTICAL_TERMS
#define RING 1
#else
#define RING WINDOW_HEIGHT
#define GROUP 1
#endif

// With the zero border, the table ends in a row of zeros.
INLINE __global const IN_T *row_or_zeros(Strip strip, int y, __global const int *table) {
    return IS_ZERO(y, strip.height) ? (__global const IN_T *)(table + ZEROS) : input_row(strip, y);
}

#if GROUP > 1
// The rows of a group share the conversion of their samples to floats, which is half the work of a tall window.
INLINE void fill_row(Strip strip, int y, __global const int *table, float *restrict padded) {
    __global const int *terms = table + 3 * TERMS;
    __global const IN_T *rows[WINDOW_HEIGHT + GROUP - 1];
    int count = MIN(GROUP, strip.bottom - y);
    for (int row = 0; row < WINDOW_HEIGHT + count - 1; row++) rows[row] = row_or_zeros(strip, y - ABOVE + row, table);
    EACH_BLOCK(x, strip.read, BLOCK) {
        N(float) column[WINDOW_HEIGHT + GROUP - 1][VECTORS];
        for (int row = 0; row < WINDOW_HEIGHT + count - 1; row++) {
            PREFETCH(rows[row] + x + BLOCK, BLOCK, 0)
            EACH_VECTOR(v) column[row][v] = CAST(LOADED(rows[row] + x, v), N(float));
        }
        for (int row = 0; row < count; row++) {
            N(float) totals[VECTORS];
            EACH_VECTOR(v) totals[v] = START;
            for (int term = 0; term < VERTICAL_PAIRS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(terms, term) *
                    (column[row + ROW(terms, term)][v] + column[row + WINDOW_HEIGHT - 1 - ROW(terms, term)][v]);
            for (int term = VERTICAL_PAIRS; term < VERTICAL_TERMS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(terms, term) * column[row + ROW(terms, term)][v];
            EACH_VECTOR(v) ((floats *)(padded + row * PADDED_ROW + strip.before + x))[v] = totals[v];
        }
    }
    for (int row = 0; row < count; row++) PAD(padded + row * PADDED_ROW, strip)
}
#elif defined VERTICAL_TERMS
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
        UNROLL_FEW for (int term = 0; term < VERTICAL_PAIRS; term++)
            EACH_VECTOR(v) totals[v] +=
                WEIGHT(terms, term) * CAST(LOADED(rows[term][0] + x, v) + LOADED(rows[term][1] + x, v), N(float));
        UNROLL_FEW for (int term = VERTICAL_PAIRS; term < VERTICAL_TERMS; term++)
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
    float kept[RING * GROUP][PADDED_ROW] ALIGNED;
    for (int row = 0; row < RING - 1; row++) fill_row(strip, strip.top - ABOVE + row, table, kept[row]);
    for (int y = strip.top; y < strip.bottom; y++) {
        int oldest = (y - strip.top) % RING, in_group = (y - strip.top) % GROUP, lowest = y - ABOVE + WINDOW_HEIGHT - 1;
        if (!in_group) fill_row(strip, RING > 1 ? lowest : y, table, kept[(oldest + RING - 1) % RING]);
        int places[TERMS + PAIRS + 1];
        for (int term = 0; term < TERMS; term++) {
            int row = ROW(table, term), column = COLUMN(table, term);
            places[term] = (oldest + row) % RING * PADDED_ROW + column * CHANNELS;
            if (term < PAIRS)
                places[TERMS + term] =
                    (oldest + RING - 1 - row) % RING * PADDED_ROW + (WINDOW_WIDTH - 1 - column) * CHANNELS;
        }
        __global const IN_T *next = input_row(strip, lowest + GROUP);
        __global OUT_T *out = output_row(strip, y);
        EACH_BLOCK(x, strip.made, BLOCK) {
            PREFETCH(next + x, BLOCK, 0)
            PREFETCH(out + strip.width * CHANNELS + x, BLOCK, 1)
#define TAP(place, v) ((const floats *)(kept[in_group] + x + places[place]))[v]
            N(float) totals[VECTORS];
            EACH_VECTOR(v) totals[v] = START;
            UNROLL_FEW for (int term = 0; term < PAIRS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * (TAP(term, v) + TAP(TERMS + term, v));
            UNROLL_FEW for (int term = PAIRS; term < TERMS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * TAP(term, v);
            EACH_VECTOR(v) store(out + x + v * LANES, totals[v]);
        }
    }
}
