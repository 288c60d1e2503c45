// Cuts regions from a batch's frames and scales them, with the arithmetic of a crop and then a bilinear resize.
// Each region has a table, which cut.py describes. The generator supplies EACH_COMPONENT, LOAD and STORE.

// Returns one sample from the rows and columns of two taps. A tap is two positions and their two weights.
INLINE SAMPLE sample(__global const SAMPLE *in, int row, int step, int4 across, int4 down) {
    __global const SAMPLE *upper = in + (size_t)down.x * row, *lower = in + (size_t)down.y * row;
    int left = across.x * step, right = across.y * step;
    if (!across.w && !down.w) return upper[left];
    float first = as_float(down.z) * LOAD(upper[left]) + as_float(down.w) * LOAD(lower[left]);
    float second = as_float(down.z) * LOAD(upper[right]) + as_float(down.w) * LOAD(lower[right]);
    return STORE(as_float(across.z) * first + as_float(across.w) * second);
}

#define COMPONENT(plane, step, offset, out_start, out_row, width, height, taps) \
    if (y < height) { \
        __global const SAMPLE *from = in + table[2 + 2 * plane] + offset; \
        int row = table[3 + 2 * plane]; \
        int4 down = vload4(width + y, table + taps); \
        for (int x = get_global_id(0); x < width; x += get_global_size(0)) \
            out[out_start + y * out_row + x * step] = sample(from, row, step, vload4(x, table + taps), down); \
    }

WORKER void work(__global const SAMPLE *in, __global const int *table, __global SAMPLE *out, int y) {
    EACH_COMPONENT
}

__kernel void cut(__global const SAMPLE *frames, __global const int *tables, __global SAMPLE *regions) {
    size_t region = get_global_id(2);
    __global const int *table = tables + region * TABLE_WORDS;
    work(frames + (size_t)table[0] * table[1], table, regions + region * REGION_SAMPLES, get_global_id(1));
}
