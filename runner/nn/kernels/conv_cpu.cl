// A work item takes BLOCK_ROWS pixels and up to BLOCK_TILES tiles of output channels. For each stretch of the depth
// it copies the pixels' taps into a panel, which register tiles of ROWS x COLUMNS then multiply by the weights.
// The panel and the weights consist of 32-bit words, each with PER_WORD terms of a sum. products_cpu.cl defines them.

#define COLUMNS (VECTORS * LANES)
#define PANEL_PITCH (DEPTH + LANES)  // In words. Rows a power of two apart would share cache sets.

// While a tile's weights are in use, those at `upcoming` are fetched, so that no tile waits for memory.
WORKER void multiply(
    const word *panel, __global const words *weights, int depth, const words *start, int start_pitch, words *sums,
    __global const word *upcoming
) {
    words tile[ROWS][VECTORS];
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] = start[row * start_pitch + v];
    _Pragma("unroll 2") for (int k = 0; k < depth; k++) {
        __builtin_prefetch((const void *)(ulong)(upcoming + k * (COLUMNS * ROWS / BLOCK_ROWS)), 0, 2);
        UNROLL for (int row = 0; row < ROWS; row++)
            UNROLL for (int v = 0; v < VECTORS; v++) ADD_PRODUCTS(tile[row][v], panel[row * PANEL_PITCH + k], weights[k * VECTORS + v]);
    }
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[row * VECTORS + v] = tile[row][v];
}

// Where the taps along a row of the kernel are adjacent in memory, they are copied as one run.
WORKER void fill_panel(
    term *panel, const Geometry *g, __global const IN *x, const Corner *corners, int rows, int first, int depth
) {
    int merged = g->dilation_x == 1 && g->column_stride == g->channels ? g->kernel_width : 1;
    int span = merged * g->channels;
    for (int k = 0, length; k < depth; k += length) {
        int tap = (first + k) / span * merged, skipped = (first + k) % span;
        int dy = tap / g->kernel_width * g->dilation_y, dx = tap % g->kernel_width * g->dilation_x;
        long offset = (long)dy * g->row_stride + (long)dx * g->column_stride + skipped;
        length = MIN(span - skipped, depth - k);
        for (int row = 0; row < rows; row++) {
            term *to = panel + row * PANEL_PITCH * PER_WORD + k;
            int column = corners[row].x + dx, begin = 0, end = length;
            bool is_inside = (uint)(corners[row].y + dy) < g->height;
            if (!is_inside || column < 0 || column + merged > g->width) {
                pad_run(to, length, g->zero);
                begin = MAX(MIN(-column, merged) * g->channels - skipped, 0);
                end = is_inside ? MIN(MIN(g->width - column, merged) * g->channels - skipped, length) : 0;
            }
            copy_run(to + begin, x + corners[row].offset + offset + begin, end - begin);
        }
    }
}

WORKER void convolve(
    long item, __global const words *weights, __global const words *bias, int block_tiles, int stretch,
    CONVOLUTION_PARAMETERS
) {
    const Geometry g = *geometry;
    int terms = g.channels * g.kernel_height * g.kernel_width, depth = (terms + PER_WORD - 1) / PER_WORD;
    int tiles = (g.columns + COLUMNS - 1) / COLUMNS, blocks = (tiles + block_tiles - 1) / block_tiles;
    int first_tile = item % blocks * block_tiles, group = item / blocks % g.groups;
    long first_row = item / blocks / g.groups * BLOCK_ROWS;
    int rows = MIN(BLOCK_ROWS, (long)frames * g.items * g.out_height * g.out_width - first_row);
    block_tiles = MIN(block_tiles, tiles - first_tile);
    weights += (long)(group * tiles + first_tile) * depth * VECTORS;
    bias += (group * tiles + first_tile) * VECTORS;

    Corner corners[BLOCK_ROWS];
    word panel[BLOCK_ROWS * PANEL_PITCH] __attribute__((aligned(64)));
    words sums[BLOCK_TILES][BLOCK_ROWS * VECTORS];
    int whole_rows = (rows + ROWS - 1) / ROWS * ROWS;
    // Stepping along a row of the image avoids the divisions, which show in a layer with few channels.
    int last_x = (g.out_width - 1) * g.stride_x - g.left;
    Corner corner = corner_of(&g, first_row);
    for (int row = 0; row < whole_rows; row++) {
        corners[row] = corner;
        if (row + 1 >= rows) continue;
        if (corner.x == last_x) corner = corner_of(&g, first_row + row + 1);
        else corner.x += g.stride_x, corner.offset += (long)g.stride_x * g.column_stride;
    }

    for (int k = 0; k < depth; k += stretch) {
        int length = MIN(stretch, depth - k);
        int first = k * PER_WORD;
        fill_panel((term *)panel, &g, x + group * g.channels, corners, whole_rows, first, MIN(length * PER_WORD, terms - first));
        for (int tile = 0; tile < block_tiles; tile++) {
            __global const words *current = weights + ((long)tile * depth + k) * VECTORS;
            __global const words *upcoming = tile + 1 < block_tiles ? current + depth * VECTORS : weights + (k + length) * VECTORS;
            words biases[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) biases[v] = bias[tile * VECTORS + v];
            for (int top = 0; top < rows; top += ROWS) {
                words *part = sums[tile] + top * VECTORS;
                __global const word *share = (__global const word *)upcoming + top * length * COLUMNS / BLOCK_ROWS;
                multiply(panel + top * PANEL_PITCH, current, length, k ? part : biases, k ? VECTORS : 0, part, share);
                if (k + length < depth) continue;
                for (int v = 0; v < VECTORS; v++) {
                    int column = (first_tile + tile) * COLUMNS + v * LANES, channel = group * g.columns + column;
#define FINISH_ROWS(count) _Pragma("unroll 1") for (int row = 0, lanes = count; row < MIN(ROWS, rows - top); row++) { \
                        long pixel = first_row + top + row, at = pixel * g.groups * g.columns + channel; \
                        FINISH(CAST(part[row * VECTORS + v], value)); \
                    }
                    if (column + LANES <= g.columns) FINISH_ROWS(LANES)
                    else if (column < g.columns) FINISH_ROWS(g.columns - column)
                }
            }
        }
    }
}

__kernel void conv_panels(
    __global const word *weights, __global const word *bias, int block_tiles, int stretch, CONVOLUTION_PARAMETERS
) {
    convolve(
        get_global_id(0), (__global const words *)weights, (__global const words *)bias, block_tiles, stretch,
        CONVOLUTION_PASSED
    );
}
