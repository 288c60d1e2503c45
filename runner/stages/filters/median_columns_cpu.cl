// The median of a large window of bytes, for sliding_cpu.cl, at a cost that does not depend on the window's size.
//
// This is the method of Perreault and Hebert. Each column has a histogram of the window's rows, and the window's
// histogram slides along a row by adding one column's and subtracting another's. A coarse histogram of the upper four
// bits finds the median's group of levels, and only that group's fine histogram is brought up to date.
// The histograms here are cumulative, so that a search is one comparison of vectors.

typedef VECTOR(uchar, 16) column_counts;
typedef VECTOR(ushort, 16) window_counts;
#define COLUMNS (STRIP + WINDOW_WIDTH)
#define WIDENED(counts) CAST(counts, window_counts)

// Sixteen bytes from `15 - bin` on are what one sample adds to a cumulative histogram.
__constant uchar STEP[32] = {[15 ... 31] = 1};
INLINE column_counts one_sample(uint bin) {
    typedef column_counts unaligned UNALIGNED;
    return *(__constant unaligned *)(STEP + 15 - bin);
}

// Returns the bin of the sample that has `rank` others before it.
INLINE uint bin_of(window_counts counts, ushort rank) {
    ulong2 is_before = __builtin_astype(CAST(counts <= rank, column_counts), ulong2);
    return (__builtin_popcountl(is_before.x) + __builtin_popcountl(is_before.y)) / 8;
}

INLINE window_counts summed(const column_counts *columns, int count) {
    window_counts total = 0;
    for (int x = 0; x < count; x++) total += WIDENED(columns[x]);
    return total;
}

INLINE void filter_row(const column_counts *coarse, const column_counts fine[16][COLUMNS], __global OUT_T *out, int count) {
    window_counts groups = summed(coarse, WINDOW_WIDTH - 1), levels[16];
    int updated_at[16];
    for (int group = 0; group < 16; group++) updated_at[group] = -WINDOW_WIDTH;
    for (int x = 0; x < count; x++) {
        groups += WIDENED(coarse[x + WINDOW_WIDTH - 1]);
        uint group = bin_of(groups, MIDDLE);
        window_counts counts = levels[group];
        if (2 * (x - updated_at[group]) > WINDOW_WIDTH)
            counts = summed(fine[group] + x, WINDOW_WIDTH);
        else
            _Pragma("nounroll") for (int old = updated_at[group]; old < x; old++)
                counts += WIDENED(fine[group][old + WINDOW_WIDTH]) - WIDENED(fine[group][old]);
        levels[group] = counts;
        updated_at[group] = x;
        ushort below = groups[group] - counts[15];
        out[x * CHANNELS] = sample_of(16 * group + bin_of(counts, MIDDLE - below));
        groups -= WIDENED(coarse[x]);
    }
}

WORKER void work(const Strip *given, __global const int *restrict table) {
    Strip strip = *given;
    int count = strip.made / CHANNELS, columns = count + WINDOW_WIDTH - 1, places[COLUMNS];
    for (int x = 0; x < columns; x++) places[x] = (inside(strip.left + x, strip.width) - MAX(strip.left, 0)) * CHANNELS;
    for (int c = 0; c < CHANNELS; c++) {
        column_counts coarse[COLUMNS] = {0}, fine[16][COLUMNS] = {0};
        for (int y = strip.top - WINDOW_HEIGHT + 1; y < strip.bottom; y++) {
            __global const IN_T *entering = input_row(strip, y + ABOVE) + c, *leaving = input_row(strip, y - ABOVE - 1) + c;
            for (int x = 0; x < columns; x++) {
                uint level = level_of(entering[places[x]]);
                coarse[x] += one_sample(level / 16);
                fine[level / 16][x] += one_sample(level % 16);
                if (y > strip.top) {
                    level = level_of(leaving[places[x]]);
                    coarse[x] -= one_sample(level / 16);
                    fine[level / 16][x] -= one_sample(level % 16);
                }
            }
            if (y >= strip.top) filter_row(coarse, fine, output_row(strip, y) + c, count);
        }
    }
}
