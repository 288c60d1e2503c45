// A depthwise convolution on a CPU. A work item takes a few rows of the output, in the order in which they lie.

#define TAPS (HEIGHT * WIDTH)

WORKER void convolve(
    int band, long frame, __global const value *weights, __global const IN *zeros, int band_rows, CONVOLUTION_PARAMETERS
) {
    const Geometry g = *geometry;
    int rows = g.items * g.out_height;
    for (int row = band * band_rows; row < MIN((band + 1) * band_rows, rows); row++) {
        long pixel = (frame * rows + row) * g.out_width;
        Corner corner = corner_of(&g, pixel);
        for (int column = 0; column < g.out_width; column++, pixel++) {
            __global const IN *met[TAPS];
            UNROLL for (int at = 0; at < TAPS; at++) {
                int dy = at / WIDTH * g.dilation_y, dx = at % WIDTH * g.dilation_x + column * g.stride_x;
                met[at] = is_inside(&g, corner, (int4)(0, dy, dx, 0)) ? x + corner.offset + dy * g.row_stride + dx * g.column_stride : zeros;
            }
#define CHANNELS(count) { \
                int lanes = count; \
                long at = pixel * g.groups + channel; \
                value sum = own[TAPS]; \
                FETCH(met[TAPS - 1] + channel + 512); \
                FETCH(out + at + 512); \
                UNROLL for (int tap = 0; tap < TAPS; tap++) sum += LOAD_AS(IN)(met[tap] + channel, 1, lanes) * own[tap]; \
                FINISH(sum); \
            }
            __global const value *own = weights;
            long channel = 0;
            _Pragma("unroll 1") for (; channel + LANES <= g.groups; channel += LANES, own += TAPS + 1) CHANNELS(LANES)
            if (channel < g.groups) CHANNELS(g.groups - channel)
        }
    }
}

__kernel void conv_sliding(__global const float *weights, __global const IN *zeros, int band_rows, CONVOLUTION_PARAMETERS) {
    convolve(get_global_id(0), get_global_id(1), (__global const value *)weights, zeros, band_rows, CONVOLUTION_PASSED);
}
