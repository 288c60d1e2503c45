// A depthwise convolution, in vectors of channels. A run of RUN neighbouring outputs shares each load of a pixel.

#define SPAN ((RUN - 1) * STRIDE + (WIDTH - 1) * DILATION + 1)
// The bias is the weights' last tap. On a CPU, each vector's taps are together. On a GPU, each tap's channels are, so that
// neighbouring work items read neighbouring weights.
#define SLIDING_PARAMETERS __global const float *weights, CONVOLUTION_PARAMETERS

#ifdef LARGEST  // A max pool, whose bias is minus infinity.
#define ADD_TERM(sum, met) sum = larger_of(sum, met)
#define PADDING_OF_FLOATS (sizeof(IN) == 2 ? 0xfc00fc00u : 0xff800000u)
#define PADDING (sizeof(IN) == 1 ? (float)g.zero : -INFINITY)
#define PADDING_COUNTS (sizeof(IN) == 1)  // Whether it can change a result.
#else
#define ADD_TERM(sum, met) sum += met * filter[j]
#define PADDING_OF_FLOATS 0
#define PADDING (float)g.zero
#define PADDING_COUNTS g.zero
#endif

// Adds the pixel in `column` of the span to each sum whose filter covers it.
#define ADD_TERMS(met) UNROLL for (int j = 0; j < WIDTH; j++) { \
        int start = column - j * DILATION; \
        if (start >= 0 && start % STRIDE == 0 && start / STRIDE < RUN) ADD_TERM(sums[start / STRIDE], met); \
    }
#define FINISH_RUN UNROLL for (int own = 0; own < RUN; own++) { \
        long pixel = first_pixel + own, at = pixel * g.groups + channel; \
        if (own < count) FINISH(sums[own]); \
    }

#ifdef CPU
#if HEIGHT <= 3
#define UNROLL_IF_SHORT UNROLL
#else
#define UNROLL_IF_SHORT _Pragma("unroll 1")
#endif

#define RUN_PARAMETERS const Geometry g, long first_pixel, Corner corner, int count, int channel, int lanes
#define RUN_PASSED(lanes) g, first_pixel, corner, count, channel, lanes, weights, CONVOLUTION_PASSED

INLINE void convolve_run(bool is_inner, RUN_PARAMETERS, SLIDING_PARAMETERS) {
    __global const value *own = (__global const value *)weights + channel / LANES * (HEIGHT * WIDTH + 1);
    value sums[RUN], padding = (value)PADDING;
    UNROLL for (int at = 0; at < RUN; at++) sums[at] = own[HEIGHT * WIDTH];
    UNROLL_IF_SHORT for (int i = 0; i < HEIGHT; i++, own += WIDTH) {
        bool is_row_inside = (uint)(corner.y + i * g.dilation_y) < g.height;
        if (!is_row_inside && !PADDING_COUNTS) continue;
        int dy = MIN(MAX(i * g.dilation_y, -corner.y), g.height - 1 - corner.y);
        __global const IN *row = x + corner.offset + (long)dy * g.row_stride + channel;
        value filter[WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) filter[j] = own[j];
        UNROLL for (int column = 0; column < SPAN; column++) {
            int dx = is_inner ? column : MIN(MAX(column, -corner.x), g.width - 1 - corner.x);
            value met = LOAD_AS(IN)(row + dx * g.column_stride, 1, lanes);
            if (!is_inner) met = is_row_inside && dx == column ? met : padding;
            ADD_TERMS(met)
        }
    }
    FINISH_RUN
}

// A work item takes a few rows of the output.
WORKER void convolve(int band, long frame, int band_rows, SLIDING_PARAMETERS) {
    const Geometry g = *geometry;
    int rows = g.items * g.out_height;
    for (int row = band * band_rows; row < MIN((band + 1) * band_rows, rows); row++) {
        for (int column = 0; column < g.out_width; column += RUN) {
            long first_pixel = (frame * rows + row) * g.out_width + column;
            Corner corner = corner_of(&g, first_pixel);
            int count = MIN(RUN, g.out_width - column), channel = 0, bottom = corner.y + (HEIGHT - 1) * g.dilation_y;
            bool has_padded_rows = PADDING_COUNTS && (corner.y < 0 || bottom >= g.height);
            if (corner.x >= 0 && corner.x + SPAN <= g.width && !has_padded_rows)
                _Pragma("unroll 1") for (; channel + LANES <= g.groups; channel += LANES) convolve_run(true, RUN_PASSED(LANES));
            _Pragma("unroll 1") for (; channel + LANES <= g.groups; channel += LANES) convolve_run(false, RUN_PASSED(LANES));
#ifndef WHOLE_VECTORS
            if (channel < g.groups) convolve_run(false, RUN_PASSED(g.groups - channel));
#endif
        }
    }
}

__kernel void conv_sliding(int band_rows, SLIDING_PARAMETERS) {
    convolve(get_global_id(0), get_global_id(1), band_rows, weights, CONVOLUTION_PASSED);
}
#else
// A work item takes one run of one vector. It fetches ROWS_TOGETHER rows before it uses any, so that it waits for them once.
// It holds them as WORDS, since the compiler would wait for each vector of 16-bit items in order to repack it.
__kernel void conv_sliding(SLIDING_PARAMETERS) {
    const Geometry g = *geometry;
    const int lanes = LANES;
    uint runs = (g.out_width + RUN - 1) / RUN, id = get_global_id(0);
    int channel = id % VECTORS * LANES, left = id / VECTORS % runs * RUN, row = id / VECTORS / runs;
    if (row >= g.items * g.out_height) return;
    long first_pixel = ((long)get_global_id(1) * g.items * g.out_height + row) * g.out_width + left;
    Corner corner = corner_of(&g, first_pixel);
    int count = MIN(RUN, g.out_width - left);

    __global const value *own = (__global const value *)weights + channel / LANES;
    WORDS padding = sizeof(IN) == 1 ? (uchar)g.zero * 0x01010101u : PADDING_OF_FLOATS;
    value sums[RUN];
    UNROLL for (int at = 0; at < RUN; at++) sums[at] = own[HEIGHT * WIDTH * VECTORS];
    _Pragma("unroll 1") for (int first = 0; first < HEIGHT; first += ROWS_TOGETHER) {
        WORDS pixels[ROWS_TOGETHER][SPAN];
        UNROLL for (int i = 0; i < ROWS_TOGETHER; i++) {
            int dy = (first + i) * g.dilation_y, width = (uint)(corner.y + dy) < g.height ? g.width : 0;
            __global const IN *from = x + corner.offset + (long)dy * g.row_stride + channel;
            UNROLL for (int column = 0; column < SPAN; column++)
                pixels[i][column] = (uint)(corner.x + column) < width ? *(__global const WORDS *)(from + column * COLUMN_STRIDE) : padding;
        }
        UNROLL for (int i = 0; i < ROWS_TOGETHER; i++) {
            value filter[WIDTH];
            UNROLL for (int j = 0; j < WIDTH; j++) filter[j] = own[((first + i) * WIDTH + j) * VECTORS];
            UNROLL for (int column = 0; column < SPAN; column++) {
                union { WORDS words; JOINED(IN, _lanes) items; } pixel = {pixels[i][column]};
                value met = JOINED(widen_, IN)(pixel.items);
                ADD_TERMS(met)
            }
        }
    }
    FINISH_RUN
}
#endif
