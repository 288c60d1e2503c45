// Each element of the output searches the sorted positions for its own updates, so no two work items write to one place.

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

// The number of positions that are below `bound`.
INLINE int count_below(__global const int *positions, int stride, int count, int bound) {
    int low = 0, high = count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (positions[middle * stride] < bound) low = middle + 1;
        else high = middle;
    }
    return low;
}

COMPUTE {
#ifdef COMBINE
    value total = LOAD(x, 0);
    int at = count_below(positions, position_stride, count, *own);
    for (; at < count && positions[at * position_stride] == *own; at++) {
        value update = LOAD(updates, at * update_stride);
        total = COMBINE(total, update);
    }
    return total;
#else
    int last = count_below(positions, position_stride, count, *own + 1) - 1;
    return last >= 0 && positions[last * position_stride] == *own ? LOAD(updates, last * update_stride) : LOAD(x, 0);
#endif
}
