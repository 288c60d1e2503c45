// How conv_cpu.cl stores and multiplies its terms: as floats, or as integers with two or four in a word.

#if PER_WORD == 1

typedef float term, word;
typedef value words;
typedef value UNALIGNED loose_value;
#define ADD_PRODUCTS(sums, pixel, weights) sums += (pixel) * (weights)

// It may write up to a vector more.
INLINE void pad_run(term *to, int length, int zero) {
    _Pragma("unroll 1") for (int at = 0; at < length; at += LANES) *(loose_value *)(to + at) = ZERO;
}

INLINE void copy_run(term *to, __global const IN *from, int length) {
    if (length < LANES) {
#ifdef AVX512F
        if (length > 0) __builtin_ia32_storeups512_mask((float *)(ulong)to, LOAD_AS(IN)(from, 1, length), (1 << length) - 1);
#else
        _Pragma("clang loop vectorize(disable) unroll(disable)")
        for (int at = 0; at < length; at++) to[at] = LOAD_AS(IN)(from + at, 0, LANES)[0];
#endif
        return;
    }
    _Pragma("unroll 1")
    for (int at = 0; at < length - LANES; at += LANES) *(loose_value *)(to + at) = LOAD_AS(IN)(from + at, 1, LANES);
    *(loose_value *)(to + length - LANES) = LOAD_AS(IN)(from + length - LANES, 1, LANES);
}

#else

typedef int __attribute__((may_alias)) word;
typedef N(int) words;

#if PER_WORD == 4
typedef uchar term;
#define TERMS 64
#define ADD_PRODUCTS(sums, pixel, weights) sums = __builtin_ia32_vpdpbusd512(sums, (words)(pixel), weights)
#else
typedef short term;
#if LANES == 16
#define TERMS 32
#define PAIR_PRODUCTS(a, b) __builtin_ia32_pmaddwd512(__builtin_astype(a, terms), __builtin_astype(b, terms))
#elif defined __AVX2__
#define TERMS 16
#define PAIR_PRODUCTS(a, b) __builtin_ia32_pmaddwd256(__builtin_astype(a, terms), __builtin_astype(b, terms))
#else
#define TERMS 16
#define PAIR_PRODUCTS(a, b) ((a) >> 16) * ((b) >> 16) + ((a) << 16 >> 16) * ((b) << 16 >> 16)
#endif
#define ADD_PRODUCTS(sums, pixel, weights) sums += PAIR_PRODUCTS((words)(pixel), weights)
#endif
typedef term terms __attribute__((vector_size(4 * LANES)));

// The instruction for bytes takes unsigned pixels, so signed ones are raised by 128. The bias takes that off again.
#define RAISED(x) ((x) ^ (uchar)((IN)-1 < 0 ? 128 : 0))

INLINE void pad_run(term *to, int length, int zero) {
    typedef VECTOR(term, TERMS) UNALIGNED run;
    _Pragma("unroll 1") for (int at = 0; at < length; at += TERMS) *(run *)(to + at) = (term)RAISED((uchar)zero);
}

// Copies a run of at least `count` terms. The last copy overlaps the one before it.
#define COPY_IF_LONG(count) if (length >= count) { \
    typedef VECTOR(uchar, count) UNALIGNED bytes; \
    typedef VECTOR(term, count) run; \
    typedef run UNALIGNED loose_run; \
    _Pragma("unroll 1") for (int at = 0; at < length - count; at += count) \
        *(loose_run *)(to + at) = CAST(RAISED(*(__global const bytes *)(from + at)), run); \
    *(loose_run *)(to + length - count) = CAST(RAISED(*(__global const bytes *)(from + length - count)), run); \
    return; \
}

INLINE void copy_run(term *to, __global const IN *from, int length) {
    COPY_IF_LONG(TERMS)
    COPY_IF_LONG(16)
    COPY_IF_LONG(4)
    UNROLL for (int at = 0; at < 3; at++) if (at < length) to[at] = RAISED((uchar)from[at]);
}

#endif
