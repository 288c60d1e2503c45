// The median of a small window, for sliding_cpu.cl, two rows at a time. The samples that a window has in one row are
// sorted once, and kept in a ring for the windows below. sorting.py explains the networks.

#define RING (WINDOW_HEIGHT + 1)
typedef samples SortedRow[PADDED_ROW / LANES][WINDOW_WIDTH];

INLINE void fill_row(Strip strip, int y, IN_T *restrict padded) {
    __global const IN_T *row = input_row(strip, y);
    EACH_BLOCK(x, strip.read, LANES) KEPT(padded + strip.before + x) = loaded(row + x);
    PAD(padded, strip)
}

INLINE void sort_row(const IN_T *padded, samples *values, samples *kept) {
    UNROLL for (int column = 0; column < WINDOW_WIDTH; column++) values[column] = KEPT(padded + column * CHANNELS);
    SORT_ROW
    UNROLL for (int column = 0; column < WINDOW_WIDTH; column++) kept[column] = values[column];
}

WORKER void work(const Strip *given, __global const int *restrict table) {
    Strip strip = *given;
    IN_T padded[2][PADDED_ROW] ALIGNED;
    SortedRow ring[RING] ALIGNED;
    samples values[RING * WINDOW_WIDTH];
    for (int row = 0; row < RING - 2; row++) {
        fill_row(strip, strip.top - ABOVE + row, padded[0]);
        EACH_BLOCK(x, strip.made, LANES) sort_row(padded[0] + x, values, ring[row][at / LANES]);
    }
    for (int y = strip.top; y < strip.bottom; y += 2) {
        samples *rows[RING];
        UNROLL for (int row = 0; row < RING; row++) rows[row] = ring[(y - strip.top + row) % RING][0];
        __global const IN_T *next[2];
        __global OUT_T *out[2];
        UNROLL for (int row = 0; row < 2; row++) {
            fill_row(strip, y + ABOVE + row, padded[row]);
            next[row] = input_row(strip, y + ABOVE + row + 2);
            out[row] = output_row(strip, MIN(y + row, strip.bottom - 1));
        }
        EACH_BLOCK(x, strip.made, LANES) {
            uint kept = (uint)at / LANES * WINDOW_WIDTH;
            UNROLL for (int place = 0; place < (RING - 2) * WINDOW_WIDTH; place++)
                values[place] = rows[place / WINDOW_WIDTH][kept + place % WINDOW_WIDTH];
            UNROLL for (int row = 0; row < 2; row++) {
                PREFETCH(next[row] + x, LANES, 0)
                PREFETCH(out[row] + 2 * strip.width * CHANNELS + x, LANES, 1)
                sort_row(padded[row] + x, values + (RING - 2 + row) * WINDOW_WIDTH, rows[RING - 2 + row] + kept);
            }
            MERGE_SHARED_ROWS
            // A last row without a second is written twice, and its own medians come last.
            store(out[1] + x, median_with(values, WINDOW_HEIGHT));
            store(out[0] + x, median_with(values, 0));
        }
    }
}
