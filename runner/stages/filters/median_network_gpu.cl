// The median of a small window, for sliding_gpu.cl. sorting.py explains the networks.

INLINE void filter_pixel(WINDOW, __global const int *table, __global OUT_T *pixel) {
    for (int c = 0; c < CHANNELS; c++) {
        IN_T window[WINDOW_WIDTH * WINDOW_HEIGHT];
        UNROLL for (int y = 0; y < WINDOW_HEIGHT; y++) {
            IN_T *values = window + y * WINDOW_WIDTH;
            UNROLL for (int x = 0; x < WINDOW_WIDTH; x++) values[x] = ORDERED(SAMPLE(x, y, c));
            SORT_ROW
        }
        IN_T *values = window;
        MERGE_SHARED_ROWS
        IN_T median = median_with(values, 0);
        pixel[c] = ORDERED(median);
    }
}
