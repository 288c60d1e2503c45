// What the kernels of median, erode and dilate share. IN_T is an integer type of BITS bits, even for floats.

// Turns a sample into an integer of the same order, and that back into the sample.
#ifdef FLOATS
#define ORDERED(x) ((x) ^ (((x) >> (BITS - 1)) & (IN_T)((1u << (BITS - 1)) - 1)))
#else
#define ORDERED(x) (x)
#endif

// Likewise between a sample and its level, which counts up from 0.
#ifdef SIGNED
#define LOWEST (1u << (BITS - 1))
#else
#define LOWEST 0u
#endif
INLINE uint level_of(IN_T sample) { return (uint)ORDERED(sample) + LOWEST; }
INLINE IN_T sample_of(uint level) { return ORDERED((IN_T)(level - LOWEST)); }

#define MIDDLE (WINDOW_WIDTH * WINDOW_HEIGHT / 2)  // The number of samples that come before the median.

#ifdef BLOCK
typedef VECTOR(IN_T, LANES) samples UNALIGNED;
#define VALUE samples
#define KEPT(pointer) (*(samples *)(pointer))
INLINE samples loaded(__global const IN_T *from) { return ORDERED(*(__global const samples *)from); }
INLINE void store(__global OUT_T *to, samples ordered) { *(__global samples *)to = ORDERED(ordered); }
#else
#define VALUE IN_T
#endif

INLINE VALUE least(VALUE a, VALUE b) { return MIN(a, b); }
INLINE VALUE greatest(VALUE a, VALUE b) { return MAX(a, b); }

// One step of a sorting network, on the array `values`.
#define SORT(a, b) { \
    VALUE low = least(values[a], values[b]); \
    values[b] = greatest(values[a], values[b]); \
    values[a] = low; \
}

#ifdef CANDIDATES
// Returns the median of the merged rows and one further, sorted row.
INLINE VALUE median_with(const VALUE *values, int row) {
    const VALUE *own = values + row * WINDOW_WIDTH;
    const int places[WINDOW_WIDTH + 1] = {CANDIDATES}, order[WINDOW_WIDTH] = {ROW_ORDER};
    if (WINDOW_HEIGHT == 1) return own[order[LEFT]];
    VALUE median = values[places[WINDOW_WIDTH]];
    UNROLL for (int at = 0; at < WINDOW_WIDTH; at++)
        median = least(median, greatest(values[places[at]], own[order[WINDOW_WIDTH - 1 - at]]));
    return median;
}
#endif
