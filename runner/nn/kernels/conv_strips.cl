// A 1x1 convolution, which reads its input where that lies. A work item takes BLOCK_ROWS pixels, ROWS at a time,
// and as many tiles of output channels as the second-level cache holds the weights of.

#define COLUMNS (VECTORS * LANES)
#define LINE 16  // The floats in a cache line.
#define EXTRA_FETCHED(name, type, index) FETCH(name + index);

// Meanwhile it fetches the pixels that lie `ahead` of these.
WORKER void multiply(__global const float **strip, long ahead, __global const value *weights, int depth,
                     __global const value *bias, value *sums) {
    value tile[ROWS][VECTORS];
    __global const float *pixels[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) {
        pixels[row] = strip[row];
        UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] = bias[v];
    }
    for (long k = 0; k < depth;) {
        UNROLL for (int row = 0; row < ROWS; row++) FETCH(pixels[row] + ahead + k);
        _Pragma("unroll 1") for (long end = MIN(k + LINE, depth); k < end; k++, weights += VECTORS) {
            UNROLL for (int v = 0; v < VECTORS; v += 2) FETCH(weights + 16 * VECTORS + v);
            UNROLL for (int row = 0; row < ROWS; row++)
                UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] += pixels[row][k] * weights[v];
        }
    }
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[row * VECTORS + v] = tile[row][v];
}

WORKER void convolve(
    long item, __global const value *weights, __global const value *bias, int block_tiles, int is_dense,
    CONVOLUTION_PARAMETERS
) {
    const Geometry g = *geometry;
    int tiles = (g.columns + COLUMNS - 1) / COLUMNS, blocks = (tiles + block_tiles - 1) / block_tiles;
    int first_tile = item % blocks * block_tiles, group = item / blocks % g.groups, pitch = g.groups * g.columns;
    long first_row = item / blocks / g.groups * BLOCK_ROWS;
    int rows = MIN(BLOCK_ROWS, (long)frames * g.items * g.out_height * g.out_width - first_row);

    __global const float *pixels[BLOCK_ROWS + ROWS];
    for (int row = 0; row < BLOCK_ROWS + ROWS; row++) {
        long own = first_row + MIN(row, rows - 1);
        pixels[row] = x + group * g.channels + (is_dense ? own * g.pixel_stride + g.offset : corner_of(&g, own).offset);
    }

    for (int top = 0; top < rows; top += ROWS) {
        for (int tile = first_tile; tile < MIN(first_tile + block_tiles, tiles); tile++) {
            int left = tile * COLUMNS, height = MIN(ROWS, rows - top), packed = group * tiles + tile;
            // A whole tile needs no tests, which matters where the depth is short.
            bool is_whole = height == ROWS && left + COLUMNS <= g.columns;
#define AT_VECTOR(count, statement) UNROLL for (int v = 0; v < VECTORS; v++) { \
                int channel = group * g.columns + left + v * LANES, lanes = count; \
                long pixel = first_row + top + row, at = pixel * pitch + channel; \
                if (lanes > 0) { statement; } \
            }
#define EACH_VECTOR(statement) \
            if (is_whole) { _Pragma("unroll 2") for (int row = 0; row < ROWS; row++) AT_VECTOR(LANES, statement) } \
            else _Pragma("unroll 1") for (int row = 0; row < height; row++) AT_VECTOR(MIN(LANES, g.columns - left - v * LANES), statement)
            EACH_VECTOR(FETCH(out + OUT_INDEX); EXTRAS(EXTRA_FETCHED))
            value sums[ROWS * VECTORS];
            long ahead = tile == first_tile ? pixels[top + ROWS] - pixels[top] : 0;
            multiply(pixels + top, ahead, weights + (long)packed * g.channels * VECTORS, g.channels, bias + packed * VECTORS, sums);
            EACH_VECTOR(FINISH(sums[row * VECTORS + v]))
        }
    }
}

__kernel void conv_strips(
    __global const float *weights, __global const float *bias, int block_tiles, int is_dense, CONVOLUTION_PARAMETERS
) {
    convolve(
        get_global_id(0), (__global const value *)weights, (__global const value *)bias, block_tiles, is_dense,
        CONVOLUTION_PASSED
    );
}
