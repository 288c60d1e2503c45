// One pass of erode or dilate, for sliding_gpu.cl. PICK is `least` or `greatest`.

INLINE void filter_pixel(WINDOW, __global const int *table, __global OUT_T *pixel) {
    UNROLL for (int c = 0; c < CHANNELS; c++) {
        IN_T picked = ORDERED(SAMPLE(0, 0, c));
        for (int y = 0; y < WINDOW_HEIGHT; y++)
            for (int x = 0; x < WINDOW_WIDTH; x++) picked = PICK(picked, ORDERED(SAMPLE(x, y, c)));
        pixel[c] = ORDERED(picked);
    }
}
