// All of erode or dilate, for sliding_cpu.cl. PICK is `least` or `greatest`.

// The vertical pass makes ROWS rows at a time, whose windows share all but their first and last rows.
INLINE void fill_rows(Strip strip, int y, IN_T kept[ROWS][PADDED_ROW]) {
    __global const IN_T *rows[WINDOW_HEIGHT + ROWS - 1];
    for (int row = 0; row < WINDOW_HEIGHT + ROWS - 1; row++) rows[row] = input_row(strip, y - ABOVE + row);
    EACH_BLOCK(x, strip.read, LANES) {
        samples upward[ROWS];
        samples picked = loaded(rows[ROWS - 1] + x);
        for (int row = ROWS; row < WINDOW_HEIGHT; row++) picked = PICK(picked, loaded(rows[row] + x));
        upward[ROWS - 1] = picked;
        UNROLL for (int row = ROWS - 2; row >= 0; row--) upward[row] = PICK(upward[row + 1], loaded(rows[row] + x));
        KEPT(kept[0] + strip.before + x) = upward[0];
        UNROLL for (int row = 1; row < ROWS; row++) {
            picked = PICK(picked, loaded(rows[WINDOW_HEIGHT - 1 + row] + x));
            KEPT(kept[row] + strip.before + x) = PICK(upward[row], picked);
        }
    }
}

// Each sample of a row stands for `span` pixels. Returns those that stand for `wanted`, which is up to four times that.
INLINE samples widened(const IN_T *row, int span, int wanted) {
    samples picked = KEPT(row);
    UNROLL for (int part = 1; part < 4; part++)
        if (part * span < wanted) picked = PICK(picked, KEPT(row + MIN(part * span, wanted - span) * CHANNELS));
    return picked;
}

WORKER void work(const Strip *given, __global const int *restrict table) {
    Strip strip = *given;
    IN_T kept[ROWS][PADDED_ROW] ALIGNED;
    for (int first = strip.top; first < strip.bottom; first += ROWS) {
        fill_rows(strip, first, kept);
        for (int y = first; y < MIN(first + ROWS, strip.bottom); y++) {
            IN_T *row = kept[y - first];
            PAD(row, strip)
            int span = 1;
            UNROLL for (; 4 * span < WINDOW_WIDTH; span *= 4)
                for (int x = 0; x < strip.made + (WINDOW_WIDTH - 4 * span) * CHANNELS; x += LANES)
                    KEPT(row + x) = widened(row + x, span, 4 * span);
            __global const IN_T *next = input_row(strip, y - ABOVE + WINDOW_HEIGHT - 1 + ROWS);
            __global OUT_T *out = output_row(strip, y);
            EACH_BLOCK(x, strip.made, BLOCK) {
                PREFETCH(next + x, BLOCK, 0)
                PREFETCH(out + strip.width * CHANNELS + x, BLOCK, 1)
                UNROLL for (int v = 0; v < BLOCK; v += LANES) store(out + x + v, widened(row + x + v, span, WINDOW_WIDTH));
            }
        }
    }
}
