// Looks up each lane in a table of 32 words.
INLINE N(int) N(in_palette)(__global const int *colours, N(int) index) {
#if LANES == 1
    return colours[index];
#elif defined AVX512
    typedef int_16 unaligned UNALIGNED;
    __global const unaligned *halves = (__global const unaligned *)colours;
    return __builtin_ia32_vpermi2vard512(halves[0], index, halves[1]);
#else
    N(int) found;
    UNROLL for (int lane = 0; lane < LANES; lane++) found[lane] = colours[index[lane]];
    return found;
#endif
}
