// Loads and stores a Run: eight adjacent channels of one pixel, as floats. It needs ptx.cl.

typedef union { float each[8]; float2 pairs[4]; float4 quads[2]; } Run;

INLINE Run run_float(__global const float *from) {
    Run run;
    UNROLL for (int at = 0; at < 2; at++) run.quads[at] = ((__global const float4 *)from)[at];
    return run;
}
INLINE Run run_of_halves(uint4 words) {
    Run run = {.pairs = {from_halves(words.x), from_halves(words.y), from_halves(words.z), from_halves(words.w)}};
    return run;
}
INLINE Run run_half16bits(__global const half16bits *from) { return run_of_halves(*(__global const uint4 *)from); }
INLINE void store_run_float(Run run, __global float *to) {
    UNROLL for (int at = 0; at < 2; at++) ((__global float4 *)to)[at] = run.quads[at];
}
INLINE uint4 halves_of_run(Run run) {
    float *x = run.each;
    return (uint4)(to_halves(x[0], x[1]), to_halves(x[2], x[3]), to_halves(x[4], x[5]), to_halves(x[6], x[7]));
}
INLINE void store_run_half16bits(Run run, __global half16bits *to) { *(__global uint4 *)to = halves_of_run(run); }

INLINE Run run_scalar(__global const scalar *from) {
    Run run = {.quads = {(float4)*from, (float4)*from}};
    return run;
}

// Bytes pass through the low bits of floats near 1.5 * 2^23, since conversions run at a quarter of the rate of sums.
#define BYTE_RUNS(type, sign) \
    INLINE Run run_##type(__global const type *from) { \
        uint2 words = *(__global const uint2 *)from ^ (uint2)(sign * 0x01010101u); \
        Run run; \
        UNROLL for (int at = 0; at < 8; at++) \
            run.each[at] = as_float(picked_bytes(at < 4 ? words.x : words.y, 0x4B400000, 0x7650 + at % 4)) - (12582912.0f + sign); \
        return run; \
    } \
    INLINE void store_run_##type(Run run, __global type *to) { \
        uint pairs[4]; \
        UNROLL for (int at = 0; at < 4; at++) \
            pairs[at] = picked_bytes(as_uint(run.each[2 * at] + 12582912.0f), as_uint(run.each[2 * at + 1] + 12582912.0f), 0x40); \
        *(__global uint2 *)to = (uint2)(picked_bytes(pairs[0], pairs[1], 0x5410), picked_bytes(pairs[2], pairs[3], 0x5410)); \
    }
BYTE_RUNS(uchar, 0)
BYTE_RUNS(char, 128)

#define EXTRA_RUN(name, type, index) Run name##_run = run_##type(name + index);
#define EXTRA_OF_RUN(name, type, index) , name##_run.each[own]
