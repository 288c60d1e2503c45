// What fused CPU kernels need to fetch sixteen lanes from sixteen places.

#define GATHER(kind, p, i) (kind##_16)( \
    p[i.s0], p[i.s1], p[i.s2], p[i.s3], p[i.s4], p[i.s5], p[i.s6], p[i.s7], \
    p[i.s8], p[i.s9], p[i.sa], p[i.sb], p[i.sc], p[i.sd], p[i.se], p[i.sf])

INLINE int_16 clamp_16(int_16 x, int least, int most) {
    x = MIN(x, (int_16)most);
    return MAX(x, (int_16)least);
}

// The four bytes at each offset. Nothing outside the frame is touched: a mapped file may end with it.
INLINE int_16 gather_words(__global const uchar *frame, int_16 offsets, int nbytes) {
    typedef int word UNALIGNED;
    int_16 inside = clamp_16(offsets, 0, nbytes - 4), words;
    UNROLL for (int lane = 0; lane < 16; lane++) words[lane] = *(__global const word *)(frame + (uint)inside[lane]);
    return words >> ((offsets - inside) << 3);
}

// `words` and `bytes` are one table of 256 entries, in two widths.
INLINE int_16 look_up_bytes(__global const int *words, __global const int *bytes, int_16 index) {
#ifdef AVX512
    typedef char block __attribute__((vector_size(64), aligned(1)));
    __global const block *table = (__global const block *)bytes;
    block at = __builtin_astype(index, block);
    int_16 low = __builtin_astype(__builtin_ia32_vpermi2varqi512(table[0], at, table[1]), int_16);
    int_16 high = __builtin_astype(__builtin_ia32_vpermi2varqi512(table[2], at, table[3]), int_16);
    return (index < 128 ? low : high) & 255;
#else
    return GATHER(int, words, index);
#endif
}

// The floats at `index`, all below `span`, of a private row.
INLINE float_16 pick(const float_16 *row, int_16 index, int span) {
#ifdef AVX512
    if (span <= 64) {
        float_16 low = __builtin_ia32_vpermi2varps512(row[0], index, row[1]);
        return span <= 32 ? low : index < 32 ? low : __builtin_ia32_vpermi2varps512(row[2], index, row[3]);
    }
#endif
    return GATHER(float, ((const float *)row), index);
}
