// The CPU schedule of warp: a work item makes a band of rows, tile by tile, so that a rotation stays in the cache.
// A run is eight pixels. One that is neither wholly inside the input nor wholly outside it is made pixel by pixel.

#define RUNS (TILE_WIDTH / 8)
#define SAMPLE_BITS (8 * (int)sizeof(SAMPLE_T))
#define PAIR_BYTES (2 * CHANNELS * (int)sizeof(SAMPLE_T))  // Of two neighbouring pixels.
#define PAIR_WORDS (PAIR_BYTES <= 4 ? 1 : (PAIR_BYTES + 7) / 8 * 2)

enum { INSIDE, OUTSIDE, MIXED };

INLINE bool is_all(int_8 conditions) {
#ifdef __AVX__
    return __builtin_ia32_movmskps256(from_bits_8(conditions)) == 255;
#else
    return __builtin_astype(CAST(conditions, char8), long) == -1;
#endif
}

// Loads each lane's pair of pixels, and transposes those into a vector for each of their 32-bit words.
INLINE void gather_pairs(__global const SAMPLE_T *in, const uint *offsets, int_8 words[PAIR_WORDS]) {
    typedef int word UNALIGNED;
    typedef long two_words UNALIGNED;
    if (PAIR_WORDS == 1) UNROLL for (int lane = 0; lane < 8; lane++) words[0][lane] = *(__global const word *)(in + offsets[lane]);
    UNROLL for (int at = 0; at < PAIR_WORDS / 2; at++) {
#define OF_LANE(lane) ((__global const two_words *)(in + offsets[lane]))[at]
        int_8 a = __builtin_astype((long4)(OF_LANE(0), OF_LANE(1), OF_LANE(4), OF_LANE(5)), int_8);
        int_8 b = __builtin_astype((long4)(OF_LANE(2), OF_LANE(3), OF_LANE(6), OF_LANE(7)), int_8);
        words[2 * at] = __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14);
        words[2 * at + 1] = __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
    }
}

INLINE float_8 sample_in(const int_8 *words, int number) {
    int_8 word = words[number * SAMPLE_BITS / 32];
#ifdef OUT_PEAK
    int shift = number * SAMPLE_BITS % 32;
    if (OUT_FLOOR < 0) return to_float_8(word << (32 - SAMPLE_BITS - shift) >> (32 - SAMPLE_BITS));
    return to_float_8(word >> shift & ((1 << SAMPLE_BITS) - 1));
#else
    return from_bits_8(word);
#endif
}

// PICKS lists the stored samples' places: among eight pixels of four BYTES, or else among four channels of eight lanes.
INLINE void store_run(__global SAMPLE_T *out, const float_8 values[CHANNELS]) {
    typedef VECTOR(SAMPLE_T, 8) channel;
    typedef VECTOR(SAMPLE_T, 32) four_channels;
    union {
        four_channels all;
        channel each[4];
    } samples;
#ifdef BYTES
    int_8 pixels = 0;
    // Adding 2^23 rounds into the low byte. A mix of bytes needs no saturation.
    UNROLL for (int c = 0; c < CHANNELS; c++) pixels |= (bits_of_8(values[c] + 0x1p23f) & 255) << 8 * c;
    samples.all = __builtin_astype(pixels, four_channels);
#else
    UNROLL for (int c = 0; c < 4; c++) samples.each[c] = CAST(FINISHED(values[c % CHANNELS]), channel);
#endif
    typedef VECTOR(SAMPLE_T, 8 * CHANNELS) run UNALIGNED;
    *(__global run *)out = __builtin_shufflevector(samples.all, samples.all, PICKS);
}

WORKER void warp_singly(const Warp *warp, int left, int right, int y) {
    for (int x = left; x < right; x++) warp_pixel(warp, x, y);
}

// Positions are found for a tile's whole row first, so that the loads below need not wait for them.
INLINE void warp_runs(const Warp *warp, const Warp *shared, int left, int runs, int y) {
    int row = warp->in_width * CHANNELS, kinds[RUNS];
    int last_offset = (warp->in_height - 1) * row - 4 * PAIR_WORDS / (int)sizeof(SAMPLE_T);
    float width = warp->in_width, height = warp->in_height;
    int_8 offsets[RUNS];
    float_8 across[RUNS], down[RUNS];
    for (int run = 0; run < runs; run++) {
        float_8 u, v;
        locate_8(warp, left + 8 * run, y, &u, &v);
        kinds[run] = MIXED;
        if (is_all((u >= 0) & (u < width - 1) & (v >= 0) & (v < height - 1))) {
            int_8 column = CAST(u, int_8), line = CAST(v, int_8);
            offsets[run] = line * row + column * CHANNELS;
            across[run] = u - to_float_8(column);
            down[run] = v - to_float_8(line);
            if (is_all(offsets[run] <= last_offset)) kinds[run] = INSIDE;
        } else if (is_all(~((u >= -2) & (u < width) & (v >= -2) & (v < height)))) {
            kinds[run] = OUTSIDE;
        }
    }
    __global SAMPLE_T *out = warp->out + (y * warp->width + left) * CHANNELS;
    bool has_mixed = false;
    for (int run = 0; run < runs; run++) {
        float_8 values[CHANNELS];
        __builtin_prefetch(out + (TILE_WIDTH + 8 * run) * CHANNELS, 1, 2);
#ifdef MAP
        __builtin_prefetch(warp->map + y * warp->width + left + TILE_WIDTH + 8 * run, 0, 2);
        __builtin_prefetch(warp->map + (warp->height + y) * warp->width + left + TILE_WIDTH + 8 * run, 0, 2);
#endif
        if (kinds[run] == INSIDE) {
            int_8 upper[PAIR_WORDS], lower[PAIR_WORDS];
            const uint *places = (const uint *)(offsets + run);
            // The next tile is likely to be as far on in the input as this one is long.
            __builtin_prefetch(warp->in + places[0] + (int)(places[7] - places[0]) * (long)(TILE_WIDTH / 7) + row, 0, 2);
            gather_pairs(warp->in, places, upper);
            gather_pairs(warp->in + row, places, lower);
            UNROLL for (int c = 0; c < CHANNELS; c++) {
                float_8 corners[4] = {
                    sample_in(upper, c), sample_in(upper, CHANNELS + c), sample_in(lower, c), sample_in(lower, CHANNELS + c),
                };
                values[c] = interpolated_8(corners, across[run], down[run]);
            }
        } else {
            UNROLL for (int c = 0; c < CHANNELS; c++) values[c] = warp->fill[c] + 0.0f;
            has_mixed |= kinds[run] == MIXED;
        }
        store_run(out + 8 * run * CHANNELS, values);
    }
    for (int run = 0; has_mixed && run < runs; run++)
        if (kinds[run] == MIXED) warp_singly(shared, left + 8 * run, left + 8 * run + 8, y);
}

WORKER void work(const Warp *shared, int top) {
    Warp warp = *shared;  // From a copy whose address no call gets, the compiler keeps sizes in registers.
    int covered = warp.width / 8 * 8, bottom = MIN(top + BAND, warp.height);
    for (int left = 0; left < covered; left += TILE_WIDTH)
        for (int y = top; y < bottom; y++) warp_runs(&warp, shared, left, MIN(RUNS, (covered - left) / 8), y);
    for (int y = top; y < bottom; y++) warp_singly(shared, covered, warp.width, y);
}

__kernel void warp(WARP_ARGUMENTS) {
    Warp this_warp = THIS_WARP;
    work(&this_warp, get_global_id(1) * BAND);
}
