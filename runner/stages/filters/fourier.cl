// A large kernel of convolve, as a product of spectra: see fourier.py. A work group makes one channel of two tiles.
// Its work items transform LANES columns at a time, then rows, and then columns again.
// On a CPU the group is one work item, with the tiles in private memory. On a GPU they are in `scratch`.

#define STEP_X (SIDE + 1 - WINDOW_WIDTH)
#define STEP_Y (SIDE + 1 - WINDOW_HEIGHT)
#define EACH_PART(part) UNROLL for (int part = 0; part < 2; part++)
#define LANE(lines, part, at, lane) ((float *)(lines[at] + part))[lane]

#if LANES == 1
#define TILES __global float *tiles
#define TILE_ROW SIDE
#define LANES_AT(space, pointer) *(pointer)
#else
#define TILES float *restrict tiles
#define TILE_ROW (SIDE + 16)  // Rows that are a power of two apart would share a few sets of the cache.
typedef N(float) floats UNALIGNED;
#define LANES_AT(space, pointer) *(space floats *)(pointer)
#endif
#define TILE(part, row, column) (tiles + ((part) * SIDE + (row)) * TILE_ROW + (column))

// The real and the imaginary part of each place along LANES columns or rows.
typedef N(float) Lines[SIDE][2];

#define EACH_BUTTERFLY(span, sign) \
    for (int first = 0; first < span; first++) { \
        float cosine = table[first * (SIDE / 2 / span)], sine = sign table[SIDE / 2 + first * (SIDE / 2 / span)]; \
        for (int at = first; at < SIDE; at += 2 * span) { \
            N(float) *upper = lines[at], *lower = lines[at + span]; \
            N(float) a = upper[0], b = upper[1], c = lower[0], d = lower[1]; \
            BUTTERFLY \
        } \
    }

WORKER void forward(Lines lines, __global const float *table) {
#define BUTTERFLY \
    upper[0] = a + c, upper[1] = b + d; \
    lower[0] = (a - c) * cosine - (b - d) * sine, lower[1] = (a - c) * sine + (b - d) * cosine;
    for (int span = SIDE / 2; span; span /= 2) EACH_BUTTERFLY(span, +)
#undef BUTTERFLY
}

WORKER void inverse(Lines lines, __global const float *table) {
#define BUTTERFLY \
    N(float) real = c * cosine - d * sine, imaginary = c * sine + d * cosine; \
    upper[0] = a + real, upper[1] = b + imaginary, lower[0] = a - real, lower[1] = b - imaginary;
    for (int span = 1; span < SIDE; span *= 2) EACH_BUTTERFLY(span, -)
}

// The tiles' first pixel is at `left`, `top`. What no output's window reaches counts as zero.
WORKER void read_columns(
    TILES, int x, __global const IN_T *in, int width, int height, int left, int top, __global const float *table
) {
    Lines lines;
    int first = left + x - LEFT;
    EACH_PART(part) for (int at = 0; at < SIDE; at++) {
        int y = top + part * STEP_Y + at - ABOVE;
        __global const IN_T *row = in + inside(y, height) * width * CHANNELS;
        if (first >= 0 && first + LANES <= width && (uint)y < (uint)height) {
            UNROLL for (int lane = 0; lane < LANES; lane++) LANE(lines, part, at, lane) = row[(first + lane) * CHANNELS];
            continue;
        }
        for (int lane = 0, column = first; lane < LANES; lane++, column++) {
            bool is_unused = column >= width + RIGHT || y >= height + (WINDOW_HEIGHT - 1) / 2;
            bool is_zero = is_unused || IS_ZERO(column, width) || IS_ZERO(y, height);
            LANE(lines, part, at, lane) = is_zero ? 0 : row[inside(column, width) * CHANNELS];
        }
    }
    forward(lines, table);
    for (int at = 0; at < SIDE; at++) EACH_PART(part) LANES_AT(, TILE(part, at, x)) = lines[at][part];
}

WORKER void filter_rows(TILES, int y, __global const float *table) {
    Lines lines;
    for (int at = 0; at < SIDE; at++)
        EACH_PART(part) UNROLL for (int lane = 0; lane < LANES; lane++) LANE(lines, part, at, lane) = *TILE(part, y + lane, at);
    forward(lines, table);
    for (int at = 0; at < SIDE; at++) {
        __global const float *spectrum = table + SIDE + at * SIDE + y;
        N(float) a = lines[at][0], b = lines[at][1];
        N(float) c = LANES_AT(__global const, spectrum), d = LANES_AT(__global const, spectrum + SIDE * SIDE);
        lines[at][0] = a * c - b * d;
        lines[at][1] = a * d + b * c;
    }
    inverse(lines, table);
    for (int at = 0; at < STEP_X; at++)
        EACH_PART(part) UNROLL for (int lane = 0; lane < LANES; lane++) *TILE(part, y + lane, at) = LANE(lines, part, at, lane);
}

WORKER void write_columns(
    TILES, int x, __global OUT_T *out, int width, int height, int left, int top, __global const float *table
) {
    Lines lines;
    for (int at = 0; at < SIDE; at++) EACH_PART(part) lines[at][part] = LANES_AT(, TILE(part, at, x));
    inverse(lines, table);
    int lanes = MIN(MIN(STEP_X, width - left) - x, LANES);
    EACH_PART(part) for (int at = 0, y = top + part * STEP_Y; at < STEP_Y && y < height; at++, y++) {
        union {
            N(FINISHED_TYPE) all;
            FINISHED_TYPE each[LANES];
        } samples = {FINISHED(lines[at][part])};
        __global OUT_T *row = out + (y * width + left + x) * CHANNELS;
        UNROLL for (int lane = 0; lane < LANES; lane++) if (lane < lanes) row[lane * CHANNELS] = samples.each[lane];
    }
}

#define EACH_OWN(at, end) for (int at = get_local_id(0) * LANES; at < end; at += get_local_size(0) * LANES)

__kernel void filter(PLANES, __global float *scratch) {
    LOCATE_PLANES
    int c = get_group_id(0) % CHANNELS, left = get_group_id(0) / CHANNELS * STEP_X, top = get_group_id(1) * 2 * STEP_Y;
    __global const float *floats = (__global const float *)table;
#if LANES == 1
    size_t group = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    __global float *tiles = scratch + group * 2 * SIDE * SIDE;
#define WAIT barrier(CLK_GLOBAL_MEM_FENCE);
#else
    float tiles[2 * SIDE * TILE_ROW] __attribute__((aligned(64)));
#define WAIT
#endif
    EACH_OWN(x, SIDE) read_columns(tiles, x, in + c, width, height, left, top, floats);
    WAIT
    EACH_OWN(y, SIDE) filter_rows(tiles, y, floats);
    WAIT
    EACH_OWN(x, STEP_X) write_columns(tiles, x, out + c, width, height, left, top, floats);
}
