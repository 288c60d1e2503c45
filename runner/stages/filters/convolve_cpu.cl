// All of convolve, for sliding_cpu.cl. The last pass sums padded rows of floats.
// If the kernel is separable, that is one row, which the vertical pass makes from the input. Otherwise it is a ring
// of the window's rows, each of which is converted once.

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
            UNROLL_FEW for (int term = 0; term < PAIRS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * (TAP(term, v) + TAP(TERMS + term, v));
            UNROLL_FEW for (int term = PAIRS; term < TERMS; term++)
                EACH_VECTOR(v) totals[v] += WEIGHT(table, term) * TAP(term, v);
            EACH_VECTOR(v) store(out + x + v * LANES, totals[v]);
        }
    }
}
