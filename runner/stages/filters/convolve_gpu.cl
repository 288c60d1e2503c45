// One pass of convolve, for sliding_gpu.cl.

INLINE void filter_pixel(WINDOW, __global const int *table, __global OUT_T *pixel) {
    float totals[CHANNELS] = {0};
    IN_ORDER for (int term = 0; term < TERMS; term++) {
        int x = COLUMN(table, term), y = ROW(table, term);
        UNROLL for (int c = 0; c < CHANNELS; c++) {
            float value = SAMPLE(x, y, c);
            if (term < PAIRS) value += (float)SAMPLE(WINDOW_WIDTH - 1 - x, WINDOW_HEIGHT - 1 - y, c);
            totals[c] += WEIGHT(table, term) * value;
        }
    }
    UNROLL for (int c = 0; c < CHANNELS; c++) pixel[c] = FINISHED(totals[c]);
}
