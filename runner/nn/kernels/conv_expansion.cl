// A 1x1 convolution and the depthwise one after it. A work item takes COLUMNS channels of one part of an image, and
// keeps only the last HEIGHT rows of the first result, which therefore never leaves the processor's cache.
// The Geometry is the depthwise convolution's, with the strides of the first one's input.

#define COLUMNS (VECTORS * LANES)
#define SPAN(outputs) (((outputs) - 1) * STRIDE + WIDTH)
#ifdef WHOLE_VECTORS
#define LANES_AT(channel) LANES
#else
#define LANES_AT(channel) MIN(LANES, channels - (channel))
#endif
#define EXPANSION_PARAMETERS(weight) \
    __global const weight *first_weights, __global const weight *first_bias, __global const weight *weights, \
    int depth, int band_rows, CONVOLUTION_PARAMETERS
#define EXPANSION_PASSED first_weights, first_bias, weights, depth, band_rows, CONVOLUTION_PASSED

// Computes `count` pixels of the first result, ROWS at a time. Meanwhile it fetches those of the next row.
WORKER void expand(value *to, __global const float *from, int count, int first_channel, EXPANSION_PARAMETERS(value)) {
    long step = geometry->column_stride, next_row = geometry->row_stride;
    int channels = geometry->groups;
    for (int left = 0; left < count; left += ROWS) {
        value tile[ROWS][VECTORS];
        __global const float *pixels[ROWS];
        UNROLL for (int row = 0; row < ROWS; row++) {
            pixels[row] = from + MIN(left + row, count - 1) * step;
            UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] = first_bias[v];
        }
        __global const value *own = first_weights;
        for (long k = 0; k < depth;) {
            UNROLL for (int row = 0; row < ROWS; row++) FETCH(pixels[row] + next_row + k);
            _Pragma("unroll 1") for (long end = MIN(k + 16, depth); k < end; k++, own += VECTORS)
                UNROLL for (int row = 0; row < ROWS; row++)
                    UNROLL for (int v = 0; v < VECTORS; v++) tile[row][v] += pixels[row][k] * own[v];
        }
        UNROLL for (int v = 0; v < VECTORS; v++) {
            int channel = first_channel + v * LANES, lanes = LANES_AT(channel);
            if (channel >= channels) break;
            UNROLL for (int row = 0; row < ROWS; row++)
                to[(left + row) * VECTORS + v] = mapped_input(tile[row][v] INPUT_EXTRAS(EXTRA_LOADED));
        }
    }
    // The pixels past the end are the padding on the right.
    _Pragma("unroll 1") for (int at = count * VECTORS; at < (count + WIDTH) * VECTORS; at++) to[at] = ZERO;
}

// Computes `count` outputs, RUN at a time. `rows` has the rows of the first result that the filter covers.
WORKER void filter(value **rows, long row_pixel, int count, int first_channel, EXPANSION_PARAMETERS(value)) {
    int channels = geometry->groups, vectors = MIN(VECTORS, (channels - first_channel + LANES - 1) / LANES);
    long next_row = (long)geometry->out_width * PLACES[0];
    for (int left = 0; left < count; left += RUN) {
        _Pragma("unroll 1") for (int v = 0; v < vectors; v++) {
            int channel = first_channel + v * LANES, lanes = LANES_AT(channel);
            __global const value *own = weights + channel / LANES * (HEIGHT * WIDTH + 1);
            value sums[RUN];
            UNROLL for (int at = 0; at < RUN; at++) sums[at] = own[HEIGHT * WIDTH];
            _Pragma("unroll 1") for (int i = 0; i < HEIGHT; i++, own += WIDTH) {
                if (!rows[i]) continue;
                value *row = rows[i] + left * STRIDE * VECTORS + v;
                UNROLL for (int j = 0; j < WIDTH; j++)
                    UNROLL for (int at = 0; at < RUN; at++) sums[at] += row[(at * STRIDE + j) * VECTORS] * own[j];
            }
            UNROLL for (int number = 0; number < RUN; number++) {
                long pixel = row_pixel + left + number, at = pixel * channels + channel;
                if (left + number < count) {
                    FETCH(out + OUT_INDEX + next_row);
                    FINISH(sums[number]);
                }
            }
        }
    }
}

WORKER void convolve(int item, long frame, EXPANSION_PARAMETERS(value)) {
    const Geometry g = *geometry;
    int tiles = (g.groups + COLUMNS - 1) / COLUMNS, parts = (g.out_width + PART_WIDTH - 1) / PART_WIDTH;
    int bands = (g.out_height + band_rows - 1) / band_rows;
    int tile = item % tiles, left = item / tiles % parts * PART_WIDTH, top = item / tiles / parts % bands * band_rows;
    long first_pixel = ((frame * g.items + item / tiles / parts / bands) * g.out_height + top) * g.out_width + left;
    first_weights += (long)tile * depth * VECTORS;
    first_bias += tile * VECTORS;

    Corner corner = corner_of(&g, first_pixel);
    int outputs = MIN(PART_WIDTH, g.out_width - left), padding = MAX(-corner.x, 0);
    int inputs = MIN(SPAN(outputs), g.width - corner.x) - padding;
    value kept[HEIGHT][(SPAN(PART_WIDTH + RUN) + ROWS) * VECTORS];  // A last run or tile may pass the end.
    for (int i = 0; i < HEIGHT; i++)
        _Pragma("unroll 1") for (int at = 0; at < padding * VECTORS; at++) kept[i][at] = ZERO;

    for (int row = 0, next = 0; row < MIN(band_rows, g.out_height - top); row++) {
        value *rows[HEIGHT];
        for (int i = 0; i < HEIGHT; i++) {
            int dy = row * g.stride_y + i;
            rows[i] = (uint)(corner.y + dy) < g.height ? kept[dy % HEIGHT] : 0;
            if (!rows[i] || dy < next) continue;
            __global const float *from = x + corner.offset + (long)dy * g.row_stride + (long)padding * g.column_stride;
            expand(rows[i] + padding * VECTORS, from, inputs, tile * COLUMNS, EXPANSION_PASSED);
            next = dy + 1;
        }
        filter(rows, first_pixel + row * g.out_width, outputs, tile * COLUMNS, EXPANSION_PASSED);
    }
}

__kernel void conv_expansion(EXPANSION_PARAMETERS(float)) {
    convolve(
        get_global_id(0), get_global_id(1), (__global const value *)first_weights, (__global const value *)first_bias,
        (__global const value *)weights, depth, band_rows, CONVOLUTION_PASSED
    );
}
