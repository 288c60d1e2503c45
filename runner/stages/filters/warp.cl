// What both schedules of warp share. `table` has the fill colour's four samples and the matrix, which takes an output
// pixel to the input. With MAP, `map` has every output pixel's x instead, and then every y.
// This is included once for each number of lanes.

#if LANES == 1
typedef struct {
    __global const SAMPLE_T *in;
    __global SAMPLE_T *out;
    __global const float *map;
    int in_width, in_height, width, height;
    float fill[4], matrix[9];
} Warp;

#define WARP_ARGUMENTS __global const SAMPLE_T *in, int in_pitch, int in_offset, \
                       __global SAMPLE_T *out, int out_pitch, int out_offset, \
                       __global const float *table, __global const float *map, \
                       int in_width, int in_height, int width, int height
#define THIS_WARP { \
    in + get_global_id(2) * in_pitch + in_offset, out + get_global_id(2) * out_pitch + out_offset, map, \
    in_width, in_height, width, height, {table[0], table[1], table[2], table[3]}, \
    {table[4], table[5], table[6], table[7], table[8], table[9], table[10], table[11], table[12]}, \
}
#define COLUMNS(x) (float)(x)
#define MAP_AT(pointer) *(pointer)
#else
#undef COLUMNS
#undef MAP_AT
typedef N(float) unaligned_floats UNALIGNED;
#define COLUMNS(x) ((float)(x) + (N(float))(0, 1, 2, 3, 4, 5, 6, 7))
#define MAP_AT(pointer) *(__global const unaligned_floats *)(pointer)
#endif

// Finds where the output pixels from `x`, `y` rightwards lie in the input.
INLINE void N(locate)(const Warp *warp, int x, int y, N(float) *u, N(float) *v) {
#ifdef MAP
    *u = MAP_AT(warp->map + y * warp->width + x);
    *v = MAP_AT(warp->map + (warp->height + y) * warp->width + x);
#else
#define BY_ROW(row) (warp->matrix[3 * row] * COLUMNS(x) + (warp->matrix[3 * row + 1] * (float)y + warp->matrix[3 * row + 2]))
    *u = BY_ROW(0);
    *v = BY_ROW(1);
#ifdef PERSPECTIVE
    N(float) scale = N(quotient)(1.0f, BY_ROW(2));
    *u *= scale;
    *v *= scale;
#endif
#endif
}

// Takes the samples at the top left, top right, bottom left and bottom right.
INLINE N(float) N(interpolated)(const N(float) corners[4], N(float) across, N(float) down) {
    N(float) top = corners[0] + across * (corners[1] - corners[0]);
    N(float) bottom = corners[2] + across * (corners[3] - corners[2]);
    return top + down * (bottom - top);
}

#if LANES == 1
INLINE void warp_pixel(const Warp *warp, int x, int y) {
    float u, v;
    locate_1(warp, x, y, &u, &v);
    // This also moves NaN outside the input.
    u = MIN(MAX(u, -2.0f), (float)warp->in_width);
    v = MIN(MAX(v, -2.0f), (float)warp->in_height);
    int left = (int)u - ((int)u > u), top = (int)v - ((int)v > v);
    UNROLL for (int c = 0; c < CHANNELS; c++) {
        float corners[4];
        UNROLL for (int corner = 0; corner < 4; corner++) {
            int column = left + corner % 2, row = top + corner / 2;
            bool is_inside = (uint)column < (uint)warp->in_width && (uint)row < (uint)warp->in_height;
            corners[corner] = is_inside ? warp->in[(row * warp->in_width + column) * CHANNELS + c] : warp->fill[c];
        }
        float value = interpolated_1(corners, u - (float)left, v - (float)top);
        warp->out[(y * warp->width + x) * CHANNELS + c] = FINISHED(value);
    }
}
#endif
