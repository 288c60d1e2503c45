// The CPU schedule of `measure`: a work item takes a band, in runs of LANES pixels.

#if IS_DEEP
#define LANES 16
#define NARROW int
#define BROAD long
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#else
// A lane of a sum gets 2048 pixels of the longest row, and 2048 * 1020 * 1020 is just below 2^31.
#define LANES 32
#define NARROW short
#define BROAD int
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, \
                     16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
#endif

typedef VECTOR(SAMPLE, LANES) samples UNALIGNED;
typedef VECTOR(NARROW, LANES) run;
typedef VECTOR(BROAD, LANES) products;
typedef VECTOR(BROAD, LANES / 2) row_sum;
typedef VECTOR(long, LANES / 2) band_sum;

#define LOAD(at) CAST(*(__global const samples *)(at), run)

// Adds the products of neighbouring lanes, which for 16-bit lanes is a single instruction.
INLINE row_sum paired(run a, run b) {
    products each = CAST(a, products) * CAST(b, products);
    return each.even + each.odd;
}

// Adds the run at `x` to the sums of its row, but only the lanes in which `mask` has all bits set.
#define ADD_RUN(x, mask) { \
    run level = LOAD(row + (x)), change = level - LOAD(earlier + y * width + (x)); \
    run laplacian = LOAD(row + (x) - 1) + LOAD(row + (x) + 1) + LOAD(above + (x)) + LOAD(below + (x)) - (level << 2); \
    least = MIN(least, level); \
    most = MAX(most, level); \
    level &= mask; \
    laplacian &= mask; \
    change &= mask; \
    sums[LEVELS] += paired(level, (run)1); \
    sums[SQUARES] += paired(level, level); \
    sums[LAPLACIANS] += paired(laplacian, (run)1); \
    sums[LAPLACIAN_SQUARES] += paired(laplacian, laplacian); \
    sums[DIFFERENCES] += paired(change < (run)0 ? -change : change, (run)1); \
}

WORKER void work(FRAMES, int band) {
    long totals[TOTALS] = NO_TOTALS;
    int top = band * BAND, bottom = MIN(top + BAND, height);
    // Runs cover all columns but the first and the last. The last run overlaps the one before it.
    int last = width - 1 - LANES;
    for (int y = top; y < bottom; y++)
        for (int x = 0; x < width; x += last < 1 ? 1 : width - 1) add_pixel(totals, now, earlier, width, height, x, y);

    if (last >= 1) {
        band_sum band_sums[LEAST] = {0};
        run least = (run)(IS_DEEP ? 65535 : 255), most = 0;
        for (int y = top; y < bottom; y++) {
            __global const SAMPLE *row = now + y * width;
            __global const SAMPLE *above = now + before(y, height) * width, *below = now + after(y, height) * width;
            row_sum sums[LEAST] = {0};
            int x = 1;
            for (; x < last; x += LANES) ADD_RUN(x, (run)-1)
            run is_new = (run){LANE_NUMBERS} >= (run)(x - last);
            ADD_RUN(last, is_new)
            UNROLL for (int which = 0; which < LEAST; which++) band_sums[which] += CAST(sums[which], band_sum);
        }
        for (int which = 0; which < LEAST; which++)
            for (int lane = 0; lane < LANES / 2; lane++) totals[which] += band_sums[which][lane];
        for (int lane = 0; lane < LANES; lane++) {
            totals[LEAST] = MIN(totals[LEAST], least[lane]);
            totals[MOST] = MAX(totals[MOST], most[lane]);
        }
    }
    for (int which = 0; which < TOTALS; which++) out[which] = totals[which];
}

__kernel void band_sums(FRAMES) {
    LOCATE_BAND(get_global_id(1), get_global_id(0))
    work(now, earlier, out, width, height, get_global_id(0));
}
