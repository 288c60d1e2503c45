// Non-maximum suppression of a table of best classes, with a work group for each frame. It fills the table's last row,
// which survivors.py describes. The arithmetic is that of `unsuppressed`, in the same precision and order.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// Returns a candidate's cx, cy, w and h. `grid` is the size of YOLOX's image, or zeros for boxes that are in pixels.
INLINE double4 box_of(__global const float *table, int count, int at, int2 grid) {
    __global const float *own = table + 2 * count + at;
    double4 box = (double4)(own[0], own[count], own[2 * count], own[3 * count]);
    for (int stride = 8; grid.x; stride *= 2) {
        int columns = (grid.x + stride - 1) / stride, cells = columns * ((grid.y + stride - 1) / stride);
        if (at < cells) return (double4)(box.x + at % columns, box.y + at / columns, exp(box.z), exp(box.w)) * stride;
        at -= cells;
    }
    return box;
}

INLINE bool is_regular(__global const float *table, int count, int rows, int at, int2 grid) {
    bool is_finite = all(fabs(box_of(table, count, at, grid)) <= (double)FLT_MAX);
    for (int row = 2; row < rows; row++) is_finite &= isfinite(table[row * count + at]);
    return is_finite && is_score(table[count + at]);
}

INLINE bool covers(double4 best, double4 box, double most_overlap) {
    double2 sides = fmin(box.lo + box.hi / 2, best.lo + best.hi / 2) - fmax(box.lo - box.hi / 2, best.lo - best.hi / 2);
    double shared = fmax(sides.x, 0.0) * fmax(sides.y, 0.0);
    return most_overlap < 1 && shared > most_overlap * (box.z * box.w + best.z * best.w - shared);
}
#endif

__kernel void survivors(__global float *tables, int count, int rows, int room, int grid_width, int grid_height,
                        ulong overlap_bits) {
    int lane = get_local_id(0), lanes = get_local_size(0);
    __global float *table = tables + get_global_id(1) * count * (rows + 1), *list = table + rows * count;
    for (int at = lane; at < count; at += lanes) list[at] = 0;
    if (lane == 0) list[0] = LEFT_TO_HOST;

#ifdef cl_khr_fp64
    __local int passing, irregular, found[MOST_PASSING], ranked[MOST_PASSING], classes[MOST_PASSING];
    __local float scores[MOST_PASSING];
    int2 grid = (int2)(grid_width, grid_height);
    if (lane == 0) passing = irregular = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int at = lane; at < count; at += lanes) {
        if (table[at] < 0) continue;
        int place = atomic_inc(&passing);
        if (place >= room) break;
        found[place] = at;
        scores[place] = table[count + at];
        if (!is_regular(table, count, rows, at, grid)) atomic_inc(&irregular);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    bool is_taken = passing <= room && !irregular;
    int taken = is_taken ? passing : 0;
    for (int own = lane; own < taken; own += lanes) {
        int rank = 0, at = found[own];
        for (int other = 0; other < taken; other++)
            rank += scores[other] > scores[own] || (scores[other] == scores[own] && found[other] < at);
        ranked[rank] = at;
        classes[rank] = table[at];
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    // A suppressed candidate gets the class -1.
    for (int best = 0; best < taken; best++) {
        for (int own = best + 1 + lane; own < taken && classes[best] >= 0; own += lanes) {
            if (classes[own] != classes[best]) continue;
            double4 kept = box_of(table, count, ranked[best], grid), box = box_of(table, count, ranked[own], grid);
            if (covers(kept, box, as_double(overlap_bits))) classes[own] = -1;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    if (lane == 0 && is_taken) {
        int kept = 0;
        for (int rank = 0; rank < taken; rank++)
            if (classes[rank] >= 0) list[++kept] = ranked[rank];
        list[0] = kept;
    }
#endif
}
