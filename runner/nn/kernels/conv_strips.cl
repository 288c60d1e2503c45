// A 1x1 convolution, which reads its input where that lies. A work item takes BLOCK_ROWS pixels, ROWS at a time,
// and as many tiles of output channels as the second-level cache holds the weights of.

#define COLUMNS (VECTORS * LANES)
#define LINE 16  // The floats in a cache line.
#define EXTRA_FETCHED(name, type, index) FETCH(name + index);

// Meanwhile it fetches the `upcoming` pixels.
WORKER void multiply(__global const float **strip, __global const float **upcoming, __global const value *weights,
                     int depth, __global const value *bias, value *sums) {
    value tile[ROWS][VECTORS];
    __global const float *pixels[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) {
        pixels[row] = strip[row];
        UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] = bias[v];
    }
    for (long k = 0; k < depth;) {
        UNROLL for (int row = 0; row < ROWS; row++) FETCH(upcoming[row] + k);
        _Pragma("unroll 1") for (long end = MIN(k + LINE, depth); k < end; k++, weights += VECTORS) {
            UNROLL for (int v = 0; v < VECTORS; v += 2) FETCH(weights + 16 * VECTORS + v);
            UNROLL for (int row = 0; row < ROWS; row++)
                UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] += pixels[row][k] * weights[v];
        }
    }
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[row * VECTORS + v] = tile[row][v];
}

#ifdef PROLOGUE
// Stores the prologue's result for one pixel, in whole vectors.
INLINE void map_pixel(value *to, __global const float *from, long image, const Geometry g, CONVOLUTION_PARAMETERS) {
#define MAP_VECTOR *to++ = mapped_input(load_float(from + channel, 1, lanes) INPUT_EXTRAS(EXTRA_LOADED))
    int channel = 0, lanes = LANES;
    _Pragma("unroll 2") for (; channel + LANES <= g.channels; channel += LANES) MAP_VECTOR;
    if ((lanes = g.channels - channel)) MAP_VECTOR;
}
#endif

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
#ifdef PROLOGUE
        value mapped_pixels[ROWS][MAX_MAPPED_DEPTH / LANES + 1];  // Rows a power of two apart would share cache sets.
        __global const float *strip[ROWS];
        for (int row = 0; row < ROWS; row++) {
            long image = image_of(&g, first_row + MIN(top + row, rows - 1));
            map_pixel(mapped_pixels[row], pixels[top + row], image, g, CONVOLUTION_PASSED);
            strip[row] = (__global const float *)(ulong)mapped_pixels[row];  // A CPU has one address space.
        }
#else
        __global const float **strip = pixels + top;
#endif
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
            __global const float **upcoming = tile == first_tile ? pixels + top + ROWS : strip;
            multiply(strip, upcoming, weights + (long)packed * g.channels * VECTORS, g.channels, bias + packed * VECTORS, sums);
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
