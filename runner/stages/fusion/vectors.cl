// Gathers and table lookups of sixteen lanes, for fused CPU kernels.

#define GATHER(kind, p, i) (kind##_16)( \
    p[i.s0], p[i.s1], p[i.s2], p[i.s3], p[i.s4], p[i.s5], p[i.s6], p[i.s7], \
    p[i.s8], p[i.s9], p[i.sa], p[i.sb], p[i.sc], p[i.sd], p[i.se], p[i.sf])

INLINE int_16 clamp_16(int_16 x, int least, int most) {
    x = MIN(x, (int_16)most);
    return MAX(x, (int_16)least);
}

// Returns the four bytes at each offset. It reads nothing outside the frame, since a mapped file may end there.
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

#ifdef AVX512
// Returns the four bytes at each offset, up to 252, in the 256 bytes at `from`.
INLINE int_16 pick_words(__global const uchar *from, int_16 offsets) {
    block picks = __builtin_astype(offsets, block);
    picks = __builtin_shufflevector(picks, picks, EACH_WORD(FIRST_BYTE)) + (block){EACH_WORD(BYTE_NUMBERS)};
    return __builtin_astype(pick_bytes((__global const block *)from, picks), int_16);
}
#endif

// Returns the four bytes at each `row + offsets`. Where those are close together, loading the bytes around them and
// permuting those is faster than sixteen loads.
INLINE int_16 gather_in_row(__global const uchar *frame, int nbytes, int row, int_16 offsets, int least, int most) {
#ifdef AVX512
    if (__builtin_expect(most - least <= 252 && row + least >= 0 && row + least <= nbytes - 256, 1)) {
        return pick_words(frame + row + least, offsets - least);
    }
    if (__builtin_expect(most - least <= 504 && row + least >= 0 && row + least <= nbytes - 508, 1)) {
        int_16 is_far = offsets - least > 252, near = offsets - least - (is_far & 252);
        return is_far ? pick_words(frame + row + least + 252, near) : pick_words(frame + row + least, near);
    }
#endif
    return gather(frame, nbytes, row + offsets);
}

// Looks up each lane in a table of 256 entries, which is given both as 32-bit `words` and as `bytes`.
INLINE int_16 look_up_bytes(__global const int *words, __global const int *bytes, int_16 index) {
#ifdef AVX512
    return __builtin_astype(pick_bytes((__global const block *)bytes, __builtin_astype(index, block)), int_16) & 255;
#else
    return GATHER(int, words, index);
#endif
}

// Looks up each lane in a table of 65536 bytes, which a spare word must follow.
INLINE int_16 look_up_bytes_by_words(__global const int *table, int_16 index) {
#ifdef AVX512
    return __builtin_ia32_gathersiv16si((int_16)0, (const void *)(size_t)table, index, -1, 1) & 255;
#else
    // Moving a lane out of a vector costs more than the load, so four indices move at a time.
    typedef VECTOR(ushort, 16) ushort_16;
    typedef VECTOR(ulong, 4) fours;
    typedef VECTOR(uchar, 16) bytes;
    fours indices = __builtin_astype(CAST(index, ushort_16), fours);
    bytes found;
    UNROLL for (int lane = 0; lane < 16; lane++)
        found[lane] = ((__global const uchar *)table)[indices[lane / 4] >> lane % 4 * 16 & 0xFFFF];
    return CAST(found, int_16);
#endif
}

#if defined __AVX2__ && !defined AVX512
// Returns the floats at `index` of the sixteen at `from`.
INLINE float8 pick_of_16(const float *from, int8 index) {
    typedef float8 eight UNALIGNED;
    float8 low = __builtin_ia32_permvarsf256(((const eight *)from)[0], index);
    return index << 28 < 0 ? __builtin_ia32_permvarsf256(((const eight *)from)[1], index) : low;
}
#endif

// Returns the floats at `index` of a row in private memory. Every index must be below `span`.
INLINE float_16 pick(const float_16 *row, int_16 index, int span) {
#ifdef AVX512
    if (span <= 64) {
        float_16 low = __builtin_ia32_vpermi2varps512(row[0], index, row[1]);
        return span <= 32 ? low : index < 32 ? low : __builtin_ia32_vpermi2varps512(row[2], index, row[3]);
    }
#elif defined __AVX2__
    int8 low = index.lo - index.s0, high = index.hi - index.s8;
    if (span <= 32 && __builtin_ia32_ptestz256(__builtin_astype(low | high, long4), __builtin_astype((int8)~15, long4)))
        return (float_16)(pick_of_16((const float *)row + index.s0, low), pick_of_16((const float *)row + index.s8, high));
#endif
    return GATHER(float, ((const float *)row), index);
}

// A store to memory that is not in the cache holds up all the stores behind it, so those lines are fetched early.
#define PREFETCH_OUTPUT(run, samples) \
    UNROLL for (int line = 0; line < 16 * samples * sizeof(OUT_T); line += 64) \
        __builtin_prefetch((__global char *)(run) + 2048 + line, 1, 3)

#define PACKED(bits, a, b, c, d) \
    __builtin_ia32_packuswb##bits(__builtin_ia32_packssdw##bits(a, b), __builtin_ia32_packssdw##bits(c, d))

// Saturates every lane to a byte. Each 16 bytes of the result are four lanes of `a`, and then those of `b`, `c` and `d`.
INLINE int_16 saturated_bytes(int_16 a, int_16 b, int_16 c, int_16 d) {
#if defined AVX512 && defined __AVX2__
    return __builtin_astype(PACKED(512, a, b, c, d), int_16);
#elif defined __AVX2__
    return (int_16)(__builtin_astype(PACKED(256, a.lo, b.lo, c.lo, d.lo), int8),
                    __builtin_astype(PACKED(256, a.hi, b.hi, c.hi, d.hi), int8));
#else
#define BYTES_OF(x) __builtin_astype(CAST(clamp_16(x, 0, 255), uchar16), int4)
    return ((int_16)(BYTES_OF(a), BYTES_OF(b), BYTES_OF(c), BYTES_OF(d))).s048c159d26ae37bf;
#endif
}

// With a plain store, the compiler would make each of its two parts with shuffles of its own.
#define STORE_48_BYTES(to, bytes) \
    __builtin_ia32_storedquqi512_mask((__global block *)(to), __builtin_astype(bytes, block), (1ul << 48) - 1)
