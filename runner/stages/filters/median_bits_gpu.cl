// The median of a large window whose samples have too many levels for a histogram, for sliding_gpu.cl.
// It is found bit by bit: a bit is set if at most half the window is below the level that this gives.

INLINE void filter_pixel(WINDOW, __global const int *table, __global OUT_T *pixel) {
    for (int c = 0; c < CHANNELS; c++) {
        uint median = 0;
        for (uint bit = 1u << (BITS - 1); bit; bit >>= 1) {
            int below = 0;
            for (int y = 0; y < WINDOW_HEIGHT; y++)
                for (int x = 0; x < WINDOW_WIDTH; x++) below += level_of(SAMPLE(x, y, c)) < (median | bit);
            median |= below <= MIDDLE ? bit : 0;
        }
        pixel[c] = sample_of(median);
    }
}
