// The CPU schedule of a sliding window: a work item makes a band of rows of a strip of columns, with the filter's
// `work`. That treats a row as plain samples, so the pixel to the right is CHANNELS samples on. It keeps what it makes
// of the input in padded rows, which also have the columns that the windows reach on both sides of the strip.

// Aligned vectors fill a padded row exactly.
#define PADDED_ROW (((STRIP + WINDOW_WIDTH - 1) * CHANNELS + BLOCK - 1) / BLOCK * BLOCK + BLOCK)
#define ALIGNED __attribute__((aligned(64)))

typedef struct {
    __global const IN_T *in;  // The first column that is read, in the plane's first row.
    __global OUT_T *out;  // The strip's first column, likewise.
    int width, height, top, bottom;
    int left;  // The column at which a padded row starts, which may be outside the plane.
    int before, read, after;  // The samples of a padded row that are left of the plane, in it, and right of it.
    int made;  // The samples in a row of the strip.
} Strip;

// The last block overlaps the one before it.
#define EACH_BLOCK(x, length, step) for (int at = 0, x = 0; at < (length); at += (step), x = MIN(at, (length) - (step)))

INLINE __global const IN_T *input_row(Strip strip, int y) {
    return strip.in + inside(y, strip.height) * strip.width * CHANNELS;
}

INLINE __global OUT_T *output_row(Strip strip, int y) { return strip.out + y * strip.width * CHANNELS; }

// A strip's rows are too short for the processor to predict the next one.
#define PREFETCH(pointer, samples, is_written) \
    UNROLL for (int line = 0; line < (samples) * sizeof(*(pointer)); line += 64) \
        __builtin_prefetch((__global const char *)(pointer) + line, is_written, 2);

// Fills the ends of a padded row that are outside the plane.
#define PAD(row, strip) { \
    for (int at = 0; at < strip.before; at += CHANNELS) PAD_PIXEL(row, strip, at) \
    for (int at = 0; at < strip.after; at += CHANNELS) PAD_PIXEL(row, strip, strip.before + strip.read + at) \
}
#define PAD_PIXEL(row, strip, at) { \
    int column = strip.left + (at) / CHANNELS, from = (inside(column, strip.width) - strip.left) * CHANNELS; \
    UNROLL for (int c = 0; c < CHANNELS; c++) (row)[at + c] = IS_ZERO(column, strip.width) ? 0 : (row)[from + c]; \
}

WORKER void work(const Strip *given, __global const int *restrict table);

__kernel void filter(PLANES, int band) {
    LOCATE_PLANES
    int strips = get_global_size(0), number = get_global_id(0), top = get_global_id(1) * band;
    int start = number * width / strips, end = (number + 1) * width / strips;
    int first = MAX(start - LEFT, 0), last = MIN(end + RIGHT, width);
    Strip strip = {
        in + first * CHANNELS, out + start * CHANNELS, width, height, top, MIN(top + band, height), start - LEFT,
        (first - start + LEFT) * CHANNELS, (last - first) * CHANNELS, (end + RIGHT - last) * CHANNELS,
        (end - start) * CHANNELS,
    };
    work(&strip, table);
}
