// Combines all the pixels of an image on a GPU. A work group takes ACROSS vectors of channels, and shares out their pixels.

#ifndef COMBINE
#define COMBINE(a, b) ((a) + (b))
#endif

__kernel void global_pool(
    __global const IN *x, __global OUT *out, float weight, int offset, int pixel_stride, int pixels, int items, int channels,
    int out_pitch, int out_offset, int out_stride
) {
    __local value shares[GROUP];
    int id = get_local_id(0), groups = (channels / LANES + ACROSS - 1) / ACROSS;
    int item = get_group_id(0) / groups, channel = (get_group_id(0) % groups * ACROSS + id % ACROSS) * LANES;
    x += (get_global_id(1) * items + item) * pixels * pixel_stride + offset + MIN(channel, channels - LANES);
    value total = (value)NEUTRAL;
    _Pragma("unroll 8") for (int pixel = id / ACROSS; pixel < pixels; pixel += GROUP / ACROSS)
        total = COMBINE(total, LOAD_AS(IN)(x + pixel * pixel_stride, 1, LANES));
    UNROLL for (int distance = GROUP / 2; distance >= ACROSS; distance /= 2) {
        if (id >= distance && id < 2 * distance) shares[id] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < distance) total = COMBINE(total, shares[id + distance]);
    }
    if (id < ACROSS && channel < channels)
        STORE_AS(OUT)(total * weight, out + get_global_id(1) * out_pitch + out_offset + item * out_stride + channel, 1, LANES);
}
