// The GPU schedule of a sliding window: a work item makes one pixel, with the filter's `filter_pixel`.
// That reads SAMPLE(column, row, channel), counted from the window's top left corner.

INLINE IN_T sample_at(__global const IN_T *in, int width, int height, int x, int y, int channel) {
    IN_T sample = in[(inside(y, height) * width + inside(x, width)) * CHANNELS + channel];
    return IS_ZERO(x, width) || IS_ZERO(y, height) ? 0 : sample;
}

#ifdef GROUP_WIDTH
// A work group first copies all that its windows cover to local memory, borders included.
#define TILE_ROW ((GROUP_WIDTH + WINDOW_WIDTH - 1) * CHANNELS)
#define TILE_HEIGHT (GROUP_HEIGHT + WINDOW_HEIGHT - 1)
#define WINDOW __local const IN_T *corner
#define SAMPLE(column, row, channel) corner[(row) * TILE_ROW + (column) * CHANNELS + (channel)]
#else
#define WINDOW __global const IN_T *in, int width, int height, int left, int top
#define SAMPLE(column, row, channel) sample_at(in, width, height, left + (column), top + (row), channel)
#endif

INLINE void filter_pixel(WINDOW, __global const int *table, __global OUT_T *pixel);

__kernel void filter(PLANES) {
    LOCATE_PLANES
    int x = get_global_id(0), y = get_global_id(1);
#ifdef GROUP_WIDTH
    __local IN_T tile[TILE_HEIGHT * TILE_ROW];
    int across = get_local_id(0), down = get_local_id(1), left = x - across - LEFT, top = y - down - ABOVE;
    for (int row = down; row < TILE_HEIGHT; row += GROUP_HEIGHT)
        for (int at = across; at < TILE_ROW; at += GROUP_WIDTH)
            tile[row * TILE_ROW + at] = sample_at(in, width, height, left + at / CHANNELS, top + row, at % CHANNELS);
    barrier(CLK_LOCAL_MEM_FENCE);
#define THIS_WINDOW tile + down * TILE_ROW + across * CHANNELS
#else
#define THIS_WINDOW in, width, height, x - LEFT, y - ABOVE
#endif
    if (x < width && y < height) filter_pixel(THIS_WINDOW, table, out + (y * width + x) * CHANNELS);
}
