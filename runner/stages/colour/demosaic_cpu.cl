// The CPU kernel of a demosaic that only interpolates, and is not fused: SAMPLE to three SAMPLEs, at one depth.
// A work item makes a band of rows. A lane is a WORD of twice a sample's size, and makes two neighbouring pixels, so
// that no lane computes a filter that its pixel does not need.

#define BITS (8 * (int)sizeof(SAMPLE))
#define PEAK ((1 << BITS) - 1)
typedef VECTOR(WORD, PAIRS) words UNALIGNED;
typedef VECTOR(WORD, 3 * PAIRS) pixel_pairs UNALIGNED;
typedef __global const SAMPLE *Row;

#if CORRECTED
#define FRACTION_BITS 4
#define ESTIMATE(quarters, correction) (((quarters) << 2) + (correction))
#else
#define FRACTION_BITS 2
#define ESTIMATE(quarters, correction) (quarters)
#endif

// Defines `name`, which gives a pixel's colours. AT(x, y) must be the samples at that distance from it.
#define DEFINE_COLOURS(name, T) \
    INLINE T name##_rounded(T total) { \
        T sample = (total + (T)((1 << (FRACTION_BITS - 1)) - 1) + (total >> FRACTION_BITS & (T)1)) >> FRACTION_BITS; \
        if (!CORRECTED) return sample; \
        sample = MIN(sample, (T)PEAK); \
        return MAX(sample, (T)0); \
    } \
    INLINE void name(const Row *rows, int x, int width, bool is_green, bool is_red_row, T *rgb) { \
        T centre = AT(0, 0), beside = AT(-1, 0) + AT(1, 0), above_below = AT(0, -1) + AT(0, 1); \
        T corners = AT(-1, -1) + AT(1, -1) + AT(-1, 1) + AT(1, 1), of_this_row, of_other_rows; \
        T across = (centre << 1) - AT(-2, 0) - AT(2, 0), down = (centre << 1) - AT(0, -2) - AT(0, 2); \
        if (is_green) { \
            T diagonal = (centre << 2) - corners; \
            of_this_row = name##_rounded(ESTIMATE(beside << 1, ((diagonal + across) << 1) - down)); \
            of_other_rows = name##_rounded(ESTIMATE(above_below << 1, ((diagonal + down) << 1) - across)); \
            rgb[1] = centre; \
        } else { \
            of_this_row = centre; \
            of_other_rows = name##_rounded(ESTIMATE(corners, (across + down) * (T)3)); \
            rgb[1] = name##_rounded(ESTIMATE(beside + above_below, (across + down) << 1)); \
        } \
        rgb[0] = is_red_row ? of_this_row : of_other_rows; \
        rgb[2] = is_red_row ? of_other_rows : of_this_row; \
    }

INLINE int mirrored(int at, int length) {
    at = MAX(at, -at);
    at = MIN(at, 2 * length - 2 - at);
    return MIN(MAX(at, -at), length - 1);
}

#define AT(i, j) rows[2 + j][mirrored(x + i, width)]
DEFINE_COLOURS(of_pixel, int)
#undef AT
#define AT(i, j) (*(__global const words *)(rows[2 + j] + x + i) & (words)PEAK)
DEFINE_COLOURS(of_lanes, words)

#define TRIPLE(n) n, PAIRS + n, 2 * PAIRS + n
#define FOUR(f, n) f(n), f(n + 1), f(n + 2), f(n + 3)
#define SAME(n) n
#define EIGHT(f, n) FOUR(f, n), FOUR(f, n + 4)
#if PAIRS == 8
#define EACH_PAIR(f, n) EIGHT(f, n)
#else
#define EACH_PAIR(f, n) EIGHT(f, n), EIGHT(f, n + 8)
#endif
#define JOINED(a, b) __builtin_shufflevector(a, b, EACH_PAIR(SAME, 0), EACH_PAIR(SAME, PAIRS))

// Makes the pixels from 2 to `last` + 2 * PAIRS. The last run overlaps the one before it.
INLINE void runs(const Row *rows, __global SAMPLE *restrict out, int last, bool starts_green, bool is_red_row) {
    for (int next = 2; next < last + 2 * PAIRS; next += 2 * PAIRS) {
        int x = MIN(next, last);
        words even[3], odd[3];
        of_lanes(rows, x, 0, starts_green, is_red_row, even);
        of_lanes(rows, x + 1, 0, !starts_green, is_red_row, odd);
        words a = even[0] | even[1] << BITS, b = even[2] | odd[0] << BITS, c = odd[1] | odd[2] << BITS;
        *(__global pixel_pairs *)(out + 3 * x) = __builtin_shufflevector(JOINED(a, b), JOINED(c, c), EACH_PAIR(TRIPLE, 0));
    }
}

WORKER void make_row(Row in, __global SAMPLE *restrict out, int y, int width, int height, int red) {
    Row rows[5];
    UNROLL for (int at = 0; at < 5; at++) rows[at] = in + mirrored(y + at - 2, height) * width;
    bool is_red_row = !((y ^ red >> 1) & 1), starts_green = (y ^ red ^ red >> 1) & 1;
    int last = (width - 2 * PAIRS - 3) & ~1, covered = last < 2 ? 2 : last + 2 * PAIRS;
    if (last >= 2) {
        if (starts_green) is_red_row ? runs(rows, out, last, true, true) : runs(rows, out, last, true, false);
        else is_red_row ? runs(rows, out, last, false, true) : runs(rows, out, last, false, false);
    }
    for (int x = 0; x < width; x = x == 1 ? covered : x + 1) {
        int rgb[3];
        of_pixel(rows, x, width, starts_green ^ (x & 1), is_red_row, rgb);
        UNROLL for (int at = 0; at < 3; at++) out[3 * x + at] = rgb[at];
    }
}

// `red` has the column of the red pixel in bit 0, and its row in bit 1.
__kernel void demosaic(__global const SAMPLE *in, __global SAMPLE *out, int width, int height, int red) {
    size_t first = get_global_id(1) * width * height;
    for (int y = get_global_id(0) * BAND; y < MIN((get_global_id(0) + 1) * BAND, height); y++)
        make_row(in + first, out + 3 * (first + y * width), y, width, height, red);
}
