// Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. A work item takes a row of patches, each of
// which is 6x6 pixels of the input and 4x4 of the output. Between the two transforms a patch is 36 groups of channels.

#define EACH_PATCH(channels) \
    const Geometry g = *geometry; \
    int down = (g.out_height + 3) / 4, across = (g.out_width + 3) / 4, item = line / down, top = line % down * 4; \
    long image = frame * g.items + item; \
    patches += (image * down + line % down) * across * 36 * channels; \
    for (int left = 0; left < g.out_width; left += 4, patches += 36 * channels) \
        for (int next = 0, channel; channel = MIN(next, channels - LANES), next < channels; next += LANES)

#ifdef INWARDS

INLINE void spread(value *d, int step) {
    value d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    value even = d4 - 4 * d2, odd = d3 - 4 * d1, near_even = d4 - d2, near_odd = d3 - d1;
    d[0] = 4 * d0 + (d4 - 5 * d2);
    d[step] = even + odd;
    d[2 * step] = even - odd;
    d[3 * step] = near_even + 2 * near_odd;
    d[4 * step] = near_even - 2 * near_odd;
    d[5 * step] = 4 * d1 + (d5 - 5 * d3);
}

WORKER void transform(int line, long frame, __global const Geometry *geometry, __global const IN *x, __global float *patches) {
    EACH_PATCH(g.channels) {
        __global const IN *from = x + frame * g.pitch + g.offset + item * g.item_stride + channel;
        value d[36];
        _Pragma("unroll 1") for (int i = 0; i < 6; i++) {
            int y = top + i - g.top;
            UNROLL for (int j = 0; j < 6; j++) {
                int column = left + j - g.left;
                bool is_inside = (uint)y < g.height && (uint)column < g.width;
                d[i * 6 + j] = is_inside ? LOAD_AS(IN)(from + y * g.row_stride + column * g.column_stride, 1, LANES) : ZERO;
            }
            spread(d + i * 6, 1);
        }
        _Pragma("unroll 1") for (int j = 0; j < 6; j++) {
            spread(d + j, 6);
            UNROLL for (int i = 0; i < 6; i++) store_float(d[i * 6 + j], patches + (i * 6 + j) * g.channels + channel, 1, LANES);
        }
    }
}

__kernel void winograd_in(__global const Geometry *geometry, __global const IN *x, __global float *patches) {
    transform(get_global_id(0), get_global_id(1), geometry, x, patches);
}

#else

INLINE void gather(value *m, int step) {
    value sum = m[step] + m[2 * step], gap = m[step] - m[2 * step];
    value far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    m[0] += sum + far_sum;
    m[step] = gap + 2 * far_gap;
    m[2 * step] = sum + 4 * far_sum;
    m[3 * step] = gap + 8 * far_gap + m[5 * step];
}

WORKER void transform(
    int line, long frame, __global const float *patches, __global const Geometry *geometry, __global OUT *out
    EXTRAS(EXTRA_PARAMETER)
) {
    const int lanes = LANES;
    EACH_PATCH(g.columns) {
        value m[36];
        _Pragma("unroll 1") for (int j = 0; j < 6; j++) {
            UNROLL for (int i = 0; i < 6; i++) {
                m[i * 6 + j] = load_float(patches + (i * 6 + j) * g.columns + channel, 1, LANES);
                FETCH(patches + 36 * g.columns + 36 * next + (j * 6 + i) * LANES);
            }
            gather(m + j, 6);
        }
        _Pragma("unroll 1") for (int i = 0; i < MIN(4, g.out_height - top); i++) {
            gather(m + i * 6, 1);
            UNROLL for (int j = 0; j < 4; j++) {
                long pixel = (image * g.out_height + top + i) * g.out_width + left + j, at = pixel * g.columns + channel;
                if (left + j < g.out_width) FINISH(m[i * 6 + j]);
            }
        }
    }
}

__kernel void winograd_out(
    __global const float *patches, __global const Geometry *geometry, __global OUT *out EXTRAS(EXTRA_PARAMETER)
) {
    transform(get_global_id(0), get_global_id(1), patches, geometry, out EXTRAS(EXTRA_PASSED));
}

#endif
