// The GPU schedule of `measure`: a work group takes a band, and each of its items some of the columns.

__kernel void band_sums(FRAMES) {
    __local long shared[LARGEST_GROUP];
    int band = get_group_id(0), item = get_local_id(0), items = get_local_size(0);
    LOCATE_BAND(get_global_id(1), band)
    long totals[TOTALS] = NO_TOTALS;
    for (int x = item; x < width; x += items)
        for (int y = band * BAND; y < MIN((band + 1) * BAND, height); y++)
            add_pixel(totals, now, earlier, width, height, x, y);

    UNROLL for (int which = 0; which < TOTALS; which++) {
        shared[item] = totals[which];
        for (int distance = items / 2; distance > 0; distance /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < distance) {
                long a = shared[item], b = shared[item + distance];
                shared[item] = which == LEAST ? MIN(a, b) : which == MOST ? MAX(a, b) : a + b;
            }
        }
        if (item == 0) out[which] = shared[0];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
