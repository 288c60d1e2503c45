// The CPU schedule of recursive_gaussian. No whole frame of floats is ever stored.
//
// `sweep` runs the column filter over the plane, keeping only its state where bands of LANES rows meet.
// `blur` then finishes one band at a time in cache: down the columns from those states, a transpose that
// puts a row in each lane, and along the rows. A work item of `blur` takes a slab, which is several
// consecutive bands. A work item of `sweep` takes a strip of columns. A run is LANES neighbouring samples of a row.

typedef VECTOR(IN_T, LANES) in_run UNALIGNED;
typedef VECTOR(OUT_T, LANES) out_run UNALIGNED;
#define BLOCK (LANES * CHANNELS)

#if LANES == 16
#define ZIP_LOW(a, b) __builtin_shufflevector(a, b, 0, 16, 1, 17, 4, 20, 5, 21, 8, 24, 9, 25, 12, 28, 13, 29)
#define ZIP_HIGH(a, b) __builtin_shufflevector(a, b, 2, 18, 3, 19, 6, 22, 7, 23, 10, 26, 11, 27, 14, 30, 15, 31)
#define EVEN_FOURS(a, b) __builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27)
#define ODD_FOURS(a, b) __builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31)
#else
#define ZIP_LOW(a, b) __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13)
#define ZIP_HIGH(a, b) __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15)
#define EVEN_FOURS(a, b) __builtin_shufflevector(a, b, 0, 1, 2, 3, 8, 9, 10, 11)
#define ODD_FOURS(a, b) __builtin_shufflevector(a, b, 4, 5, 6, 7, 12, 13, 14, 15)
#endif

INLINE void transpose(real *m) {
    UNROLL for (int i = 0; i < LANES; i += 4) {
        real a = ZIP_LOW(m[i], m[i + 2]), b = ZIP_LOW(m[i + 1], m[i + 3]);
        real c = ZIP_HIGH(m[i], m[i + 2]), d = ZIP_HIGH(m[i + 1], m[i + 3]);
        m[i] = ZIP_LOW(a, b), m[i + 1] = ZIP_HIGH(a, b), m[i + 2] = ZIP_LOW(c, d), m[i + 3] = ZIP_HIGH(c, d);
    }
    UNROLL for (int size = 4; size < LANES; size *= 2) {
        real t[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            t[i] = EVEN_FOURS(m[i / 4 * 8 + i % 4], m[i / 4 * 8 + i % 4 + 4]);
            t[i + LANES / 2] = ODD_FOURS(m[i / 4 * 8 + i % 4], m[i / 4 * 8 + i % 4 + 4]);
        }
        UNROLL for (int i = 0; i < LANES; i++) m[i] = t[i];
    }
}

// A partial tile at the plane's right edge is copied to or from a whole one in `spare`, so that it can use the same
// unrolled code.
WORKER void copy_rows(__global uchar *to, int to_pitch, __global const uchar *from, int from_pitch, int nbytes, int rows) {
    for (int y = 0; y < rows; y++)
        for (int i = 0; i < nbytes; i++) to[y * to_pitch + i] = from[y * from_pitch + i];
}

INLINE real load(__global const IN_T *p) { return CAST(*(__global const in_run *)p, real); }

INLINE real load_some(__global const IN_T *p, int count) {
    if (count >= LANES) return load(p);
    real x = 0.0f;
    _Pragma("nounroll") for (int i = 0; i < count; i++) x[i] = p[i];
    return x;
}

// Advances the states of columns `first` to `end` over `rows` rows, which are `pitch` apart.
WORKER void sweep_band(__global const IN_T *in, int pitch, int rows, int first, int end,
                       __global const State *from, __global State *to, __global const Filter *filter) {
    Filter k = *filter;
    int x = first;
    for (; rows == LANES && x + 2 * LANES <= end; x += 2 * LANES) {
        State a = from[x / LANES], b = from[x / LANES + 1];
        UNROLL for (int y = 0; y < LANES; y++) {
            __builtin_prefetch(in + (y + LANES) * (long)pitch + x, 0, 2);
            advance(&a, load(in + y * pitch + x), k);
            advance(&b, load(in + y * pitch + x + LANES), k);
        }
        to[x / LANES] = a, to[x / LANES + 1] = b;
    }
    for (; x < end; x += LANES) {
        State a = from[x / LANES];
        for (int y = 0; y < rows; y++) advance(&a, load_some(in + y * pitch + x, end - x), k);
        to[x / LANES] = a;
    }
}

WORKER void start_columns(__global const IN_T *row, int first, int end, __global State *to, __global const Filter *filter) {
    for (int x = first; x < end; x += LANES) to[x / LANES] = edge_state(load_some(row + x, end - x), *filter);
}

// The sizes and pointers that both kernels derive from their arguments. `states` has a row for each band, with the
// backward filter's state below that band, and then a row for each slab, with the forward filter's state above it.
#define LOCATE \
    size_t frame = get_global_id(1); \
    int length = width * CHANNELS, runs = (length + LANES - 1) / LANES, bands = (height + LANES - 1) / LANES; \
    int slabs = (bands + slab_bands - 1) / slab_bands; \
    in += frame * in_count + offset; \
    __global State *below = states + frame * (bands + slabs) * runs, *above = below + bands * runs;

__kernel void sweep(__global const IN_T *in, __global State *states, __global const Filter *filters,
                    int in_count, int offset, int width, int height, int slab_bands, int strip) {
    LOCATE
    int first = get_global_id(0) * strip, end = MIN(first + strip, length);
    __global const Filter *down = filters + 1;
    start_columns(in, first, end, above, down);
    for (int band = 0; band < (slabs - 1) * slab_bands; band++) {
        __global State *to = above + (band / slab_bands + 1) * runs;
        sweep_band(in + band * LANES * length, length, LANES, first, end, band % slab_bands ? to : to - runs, to, down);
    }
    start_columns(in + (height - 1) * length, first, end, below + (bands - 1) * runs, down);
    for (int band = bands - 1; band > 0; band--) {
        int rows = MIN(LANES, height - band * LANES);
        __global const IN_T *last = in + (band * LANES + rows - 1) * length;
        sweep_band(last, -length, rows, first, end, below + band * runs, below + (band - 1) * runs, down);
    }
}

// Filters a tile down its columns, and leaves a column in each of `columns`.
INLINE void filter_tile(__global const IN_T *in, int pitch, int rows, State up, __global State *above,
                        __global real *columns, Filter k) {
    real m[LANES], g[LANES];
    State down = *above;
    UNROLL for (int y = LANES - 1; y >= 0; y--) {
        m[y] = g[y] = 0.0f;
        if (y < rows) m[y] = load(in + y * pitch), g[y] = backward(&up, m[y], k);
    }
    UNROLL for (int y = 0; y < LANES; y++) m[y] = forward(&down, m[y], k) + g[y];
    *above = down;
    transpose(m);
    UNROLL for (int x = 0; x < LANES; x++) columns[x] = m[x];
}

INLINE void store_tile(__global OUT_T *out, int pitch, int rows, const real *columns) {
    real m[LANES];
    UNROLL for (int x = 0; x < LANES; x++) m[x] = columns[x];
    transpose(m);
    UNROLL for (int y = 0; y < LANES; y++)
        if (y < rows) *(__global out_run *)(out + y * pitch) = CAST(QUANTIZE(m[y]), out_run);
}

WORKER void blur_band(__global const IN_T *in, __global OUT_T *out, int length, int rows, __global const State *below,
                      __global State *above, __global real *scratch, __global const Filter *filters) {
    Filter across = filters[0], down = filters[1];
    int blocks = (length + BLOCK - 1) / BLOCK;
    __global real *spare = scratch, *columns = spare + LANES;
    __global State *lefts = (__global State *)(columns + blocks * BLOCK);
    State s[CHANNELS];

    for (int first = 0; first < length; first += BLOCK) {
        int end = MIN(first + BLOCK, length);
        for (int x = first; x < end; x += LANES) {
            bool whole = x + LANES <= length;
            if (!whole) copy_rows((__global uchar *)spare, LANES * sizeof(IN_T), (__global const uchar *)(in + x),
                                  length * sizeof(IN_T), (length - x) * sizeof(IN_T), rows);
            filter_tile(whole ? in + x : (__global const IN_T *)spare, whole ? length : LANES, rows,
                        below[x / LANES], above + x / LANES, columns + x, down);
        }
        UNROLL for (int c = 0; c < CHANNELS; c++) {
            if (first == 0) s[c] = edge_state(columns[c], across);
            lefts[first / LANES + c] = s[c];
        }
        for (int x = first; x < end; x += CHANNELS)
            UNROLL for (int c = 0; c < CHANNELS; c++) advance(&s[c], columns[x + c], across);
    }

    // Running the forward filter again from each block's left edge costs less than keeping its output.
    UNROLL for (int c = 0; c < CHANNELS; c++) s[c] = edge_state(columns[length - CHANNELS + c], across);
    for (int first = (blocks - 1) * BLOCK; first >= 0; first -= BLOCK) {
        int count = MIN(BLOCK, length - first);
        real y[BLOCK];
        State left[CHANNELS];
        UNROLL for (int c = 0; c < CHANNELS; c++) left[c] = lefts[first / LANES + c];
        for (int i = 0; i < count; i += CHANNELS)
            UNROLL for (int c = 0; c < CHANNELS; c++) y[i + c] = forward(&left[c], columns[first + i + c], across);
        for (int i = count - CHANNELS; i >= 0; i -= CHANNELS)
            UNROLL for (int c = 0; c < CHANNELS; c++) y[i + c] += backward(&s[c], columns[first + i + c], across);
        for (int i = 0; i < count; i += LANES) {
            bool whole = i + LANES <= count;
            store_tile(whole ? out + first + i : (__global OUT_T *)spare, whole ? length : LANES, rows, y + i);
            if (!whole) copy_rows((__global uchar *)(out + first + i), length * sizeof(OUT_T), (__global const uchar *)spare,
                                  LANES * sizeof(OUT_T), (count - i) * sizeof(OUT_T), rows);
        }
    }
}

__kernel void blur(__global const IN_T *in, __global State *states, __global const Filter *filters,
                   int in_count, int offset, int width, int height, int slab_bands,
                   __global OUT_T *out, __global real *scratch, int scratch_count) {
    LOCATE
    int slab = get_global_id(0);
    out += frame * in_count + offset;
    scratch += (frame * slabs + slab) * scratch_count;
    for (int band = slab * slab_bands; band < MIN((slab + 1) * slab_bands, bands); band++) {
        int top = band * LANES;
        blur_band(in + top * length, out + top * length, length, MIN(LANES, height - top),
                  below + band * runs, above + slab * runs, scratch, filters);
    }
}
