// The median of a large window on any device, from a histogram that slides down a column, as in Huang's method.
// A work item makes `band` rows of `columns` neighbouring columns of samples, one column after the other.
// A coarse histogram counts groups of 16 levels. The search starts from the group of the median above.

typedef struct {
    ushort fine[1 << BITS], coarse[1 << (BITS - 4)];
} Histogram;

// Adds `change` for each sample of a window's row, and returns how many of those are in a group below `group`.
INLINE int count_row(Histogram *counts, __global const IN_T *row, int left, int width, int change, uint group) {
    int below = 0;
    bool is_inside = left >= 0 && left + WINDOW_WIDTH <= width;
    for (int x = left; x < left + WINDOW_WIDTH; x++) {
        uint level = level_of(row[(is_inside ? x : inside(x, width)) * CHANNELS]);
        counts->fine[level] += change;
        counts->coarse[level / 16] += change;
        below += level / 16 < group;
    }
    return below;
}

#define COUNT_ROW(y, change) count_row(&counts, in + inside(y, height) * length + c, left, width, change, group)

WORKER void filter_columns(
    __global const IN_T *in, __global OUT_T *out, int width, int height, int first, int last, int top, int bottom
) {
    Histogram counts = {0};
    int length = width * CHANNELS;
    uint group = 0;
    for (int column = first; column < last; column++) {
        int c = column % CHANNELS, left = column / CHANNELS - LEFT, below = 0;
        for (int y = top - ABOVE; y < top + ABOVE; y++) below += COUNT_ROW(y, 1);
        for (int y = top; y < bottom; y++) {
            below += COUNT_ROW(y + ABOVE, 1);
            while (below > MIDDLE) below -= counts.coarse[--group];
            while (below + counts.coarse[group] <= MIDDLE) below += counts.coarse[group++];
            uint level = 16 * group;
            int seen = below;
            UNROLL for (int at = 0; at < 15; at++) level += (seen += counts.fine[16 * group + at]) <= MIDDLE;
            out[y * length + column] = sample_of(level);
            below -= COUNT_ROW(y - ABOVE, -1);
        }
        // This empties the histogram, in less time than clearing it would take.
        for (int y = bottom - ABOVE; column + 1 < last && y < bottom + ABOVE; y++) COUNT_ROW(y, -1);
    }
}

__kernel void filter(PLANES, int columns, int band) {
    LOCATE_PLANES
    int first = get_global_id(0) * columns, top = get_global_id(1) * band;
    filter_columns(in, out, width, height, first, MIN(first + columns, width * CHANNELS), top, MIN(top + band, height));
}
