// What fused CPU kernels need to fetch sixteen lanes from sixteen places.

#define GATHER(kind, p, i) (kind##_16)( \
    p[i.s0], p[i.s1], p[i.s2], p[i.s3], p[i.s4], p[i.s5], p[i.s6], p[i.s7], \
    p[i.s8], p[i.s9], p[i.sa], p[i.sb], p[i.sc], p[i.sd], p[i.se], p[i.sf])

INLINE int_16 clamp_16(int_16 x, int least, int most) {
    x = MIN(x, (int_16)most);
    return MAX(x, (int_16)least);
}

// The four bytes at each offset. Nothing outside the frame is touched: a mapped file may end with it.
INLINE int_16 gather(__global const uchar *frame, int nbytes, int_16 offsets) {
    typedef int word UNALIGNED;
    int_16 inside = clamp_16(offsets, 0, nbytes - 4), words;
    UNROLL for (int lane = 0; lane < 16; lane++) words[lane] = *(__global const word *)(frame + (uint)inside[lane]);
    return words >> ((offsets - inside) << 3);
}

#define EACH_WORD(f) f(0), f(4), f(8), f(12), f(16), f(20), f(24), f(28), \
                     f(32), f(36), f(40), f(44), f(48), f(52), f(56), f(60)
#define FIRST_BYTE(at) at, at, at, at
#define BYTE_NUMBERS(at) 0, 1, 2, 3

// Likewise at `row + offsets`. Where those lie close together, permuting whole lines beats sixteen loads.
INLINE int_16 gather_in_row(__global const uchar *frame, int nbytes, int row, int_16 offsets, int least, int most) {
#ifdef AVX512
    if (__builtin_expect(most - least <= 252 && row + least >= 0 && row + least <= nbytes - 256, 1)) {
        block picks = __builtin_astype(offsets - least, block);
        picks = __builtin_shufflevector(picks, picks, EACH_WORD(FIRST_BYTE)) + (block){EACH_WORD(BYTE_NUMBERS)};
        return __builtin_astype(pick_bytes((__global const block *)(frame + row + least), picks), int_16);
    }
#endif
    return gather(frame, nbytes, row + offsets);
}

// `words` and `bytes` are one table of 256 entries, in two widths.
INLINE int_16 look_up_bytes(__global const int *words, __global const int *bytes, int_16 index) {
#ifdef AVX512
    return __builtin_astype(pick_bytes((__global const block *)bytes, __builtin_astype(index, block)), int_16) & 255;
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
