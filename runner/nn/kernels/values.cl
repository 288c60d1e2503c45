// `value`, which a network's kernels compute in: LANES floats, or one long. With its loads, stores and functions.

// Networks are compared by tolerance, and half of their speed is the fused multiply-add.
#pragma OPENCL FP_CONTRACT ON

#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)

#ifdef INTEGRAL
typedef long value;
#define DIVIDE(a, b) ((b) == 0 ? 0 : (b) == -1 ? -(a) : (a) / (b))
INLINE long POWER(long base, long exponent) {
    long power = exponent >= 0 || base == 1 || base == -1;
    for (ulong left = exponent; left; left >>= 1, base *= base) power *= left & 1 ? base : 1;
    return power;
}
#else
#if LANES == 1
typedef float value;
#else
typedef JOINED(float, LANES) value;
#endif
typedef union { value whole; float each[LANES]; } Lanes;
#define DIVIDE(a, b) ((a) / (b))
#define POWER(a, b) EACH_PAIR(pow, a, b)
#endif
#define ZERO ((value)0)
#define ONE ((value)1)
#define SMALLER(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define LARGER(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))

typedef ushort half16bits;

// load_TYPE and store_TYPE move the first `lanes` items, which lie `step` apart.
#if LANES == 1

#define ACCESS(type) \
    INLINE value load_##type(__global const type *from, int step, int lanes) { return *from; } \
    INLINE void store_##type(value x, __global type *to, int step, int lanes) { *to = x; }

#ifndef INTEGRAL
INLINE value load_half16bits(__global const half16bits *from, int step, int lanes) {
    return vload_half(0, (__global const half *)from);
}
INLINE void store_half16bits(value x, __global half16bits *to, int step, int lanes) {
    vstore_half_rte(x, 0, (__global half *)to);
}
#endif

#elif !defined CPU

// A GPU moves a vector in one instruction only from a place that is a multiple of its size.
#define OF_LANES(name) JOINED(name, LANES)
#ifdef ALIGNED  // The host has checked that, which leaves no branch between one load and the next.
#define IS_WHOLE(pointer) (step == 1 && lanes == LANES)
#else
#define IS_WHOLE(pointer) (step == 1 && lanes == LANES && (size_t)pointer % (LANES * sizeof *pointer) == 0)
#endif
#define CONVERTING_ACCESS(type, stored, widened, narrowed) \
    typedef union { OF_LANES(stored) whole; stored each[LANES]; } type##_lanes; \
    INLINE value widen_##type(type##_lanes items) { return widened; } \
    INLINE value load_##type(__global const type *from, int step, int lanes) { \
        type##_lanes items; \
        if (IS_WHOLE(from)) items.whole = *(__global const OF_LANES(stored) *)from; \
        else if (step == 0 && lanes == LANES) items.whole = *from; \
        else UNROLL for (int lane = 0; lane < LANES; lane++) items.each[lane] = lane < lanes ? from[lane * step] : 0; \
        return widened; \
    } \
    INLINE void store_##type(value x, __global type *to, int step, int lanes) { \
        type##_lanes items; \
        narrowed; \
        if (IS_WHOLE(to)) *(__global OF_LANES(stored) *)to = items.whole; \
        else UNROLL for (int lane = 0; lane < LANES; lane++) if (lane < lanes) to[lane * step] = items.each[lane]; \
    }
#define ACCESS(type) \
    CONVERTING_ACCESS(type, type, OF_LANES(convert_float)(items.whole), items.whole = OF_LANES(convert_##type)(x))
CONVERTING_ACCESS(
    half16bits, ushort, OF_LANES(vload_half)(0, (half *)items.each),
    JOINED(OF_LANES(vstore_half), _rte)(x, 0, (half *)items.each)
)

#else

#define CONVERTING_ACCESS(type, widened, narrowed) \
    typedef VECTOR(type, LANES) type##_lanes; \
    typedef type##_lanes UNALIGNED type##_run; \
    INLINE value load_##type(__global const type *from, int step, int lanes) { \
        if (step == 1 && lanes == LANES) return widened(*(__global const type##_run *)from); \
        if (step == 0) return widened((type##_lanes)*from); \
        type items[LANES] = {0}; \
        _Pragma("clang loop vectorize(disable) unroll(disable)") \
        for (int lane = 0; lane < lanes; lane++) items[lane] = from[lane * step]; \
        return widened(*(type##_run *)items); \
    } \
    INLINE void store_##type(value x, __global type *to, int step, int lanes) { \
        type##_lanes narrow = narrowed(x, type##_lanes); \
        if (step == 1 && lanes == LANES) { *(__global type##_run *)to = narrow; return; } \
        type items[LANES]; \
        *(type##_run *)items = narrow; \
        _Pragma("clang loop vectorize(disable) unroll(disable)") \
        for (int lane = 0; lane < lanes; lane++) to[lane * step] = items[lane]; \
    }
#define AS_VALUE(x) CAST(x, value)
#define ACCESS(type) CONVERTING_ACCESS(type, AS_VALUE, CAST)

#define FROM_HALF(x) N(from_half)(CAST(x, N(int)))
#define TO_HALF(x, type) CAST(N(to_half)(x), type)
CONVERTING_ACCESS(half16bits, FROM_HALF, TO_HALF)

// The driver's own functions take no vector this wide from code that was built for AVX-512.
#define EACH(function, x) ({ value y; for (int at = 0; at < LANES; at++) y[at] = function(x[at]); y; })
#define EACH_PAIR(function, a, b) ({ value y; for (int at = 0; at < LANES; at++) y[at] = function(a[at], b[at]); y; })

// 2^n e^r, with r within half of log 2. Adding 1.5 * 2^23 leaves n in the low bits.
INLINE value exp_of(value x) {
    value bounded = x > 89.0f ? (value)89.0f : x;
    value shifted = bounded * 1.442695041f + 12582912.0f, n = shifted - 12582912.0f;
    value r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    value series = 2 + r * (2 + r * (1 + r * (1.0f / 3 + r * (1.0f / 12 + r * (1.0f / 60 + r * (1.0f / 360))))));
    return x < -86.0f ? ZERO : series * N(from_bits)((N(bits_of)(shifted) + 126) << 23);
}

// Near 0 both take their Taylor series, where the other form would cancel.
INLINE value tanh_of(value x) {
    value s = x * x, series = 1 + s * (-1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315 + s * (62.0f / 2835))));
    return s < 0.09f ? x * series : 1 - 2 / (exp_of(2 * x) + 1);
}

// Further out, formula 7.1.26 of Abramowitz and Stegun.
INLINE value erf_of(value x) {
    value s = x * x, series = 1 + s * (-1.0f / 3 + s * (0.1f + s * (-1.0f / 42 + s * (1.0f / 216 - s * (1.0f / 1320)))));
    value t = 1 / (1 + 0.3275911f * (x < 0 ? -x : x));
    value tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    value size = 1 - tail * exp_of(-s);
    return s < 0.25f ? 1.128379167f * x * series : x < 0 ? -size : size;
}

#endif

#if LANES == 1 || !defined CPU
#define EACH(function, x) function(x)
#define EACH_PAIR(function, a, b) function(a, b)
#define tanh_of tanh
#if defined PTX && !defined INTEGRAL
// One instruction each, for every lane. They are nearly as accurate as the standard functions, and flush denormals.
#define INSTRUCTION(name, text) INLINE value name(value a, value b) { \
    Lanes x = {a}, y = {b}; \
    UNROLL for (int lane = 0; lane < LANES; lane++) __asm__(text : "+f"(x.each[lane]) : "f"(y.each[lane])); \
    return x.whole; \
}
INSTRUCTION(two_to_the, "ex2.approx.ftz.f32 %0, %1;")
INSTRUCTION(one_over, "rcp.approx.ftz.f32 %0, %1;")
INSTRUCTION(larger_of, "max.NaN.f32 %0, %0, %1;")
INSTRUCTION(smaller_of, "min.NaN.f32 %0, %0, %1;")
#define exp_of(x) two_to_the(ZERO, (x) * 1.442695041f)
#define RECIPROCAL(x) one_over(ZERO, x)
#define RELU(x) larger_of(x, ZERO)
#else
#define exp_of exp
#endif
#ifdef HALF_OUT
// The polynomial is a minimax fit of log2(1 - erf(x)) / x. The error is under 1e-6, in a third of the instructions.
INLINE value erf_of(value x) {
    value a = fabs(x), fit = -1.627889006f + a * (-0.918509362f + a * (-0.148665637f + a * (0.029590049f - a * 0.002944160f)));
#ifdef PTX
    return copysign(1 - two_to_the(ZERO, a * fit), x);
#else
    return copysign(1 - exp2(a * fit), x);
#endif
}
#else
#define erf_of erf
#endif
#endif

#ifndef RECIPROCAL
#define RECIPROCAL(x) (ONE / (x))
#define RELU(x) ((x) < ZERO ? ZERO : (x))
#if defined CPU && LANES > 1
// The choice is one instruction, which keeps a NaN in `a`. `b` is usually a bound, whose test then leaves the loop.
#define OR_NAN_OF(b, x) N(from_bits)(N(bits_of)(x) | (b != b))
INLINE value larger_of(value a, value b) { return OR_NAN_OF(b, b > a ? b : a); }
INLINE value smaller_of(value a, value b) { return OR_NAN_OF(b, b < a ? b : a); }
#else
#define larger_of LARGER
#define smaller_of SMALLER
#endif
#endif

#ifndef INTEGRAL
// Adding 1.5 * 2^23 rounds to the nearest integer, and ties to even.
INLINE value rounded_within(value x, value zero, float low, float high) {
    x = (x + 12582912.0f) + (zero - 12582912.0f);
#ifdef CPU
    x = MAX(x, (value)low);
    return MIN(x, (value)high);
#else
    return fmin(fmax(x, low), high);
#endif
}
#endif

#ifdef AVX512F
// With a mask, a part of a vector costs no more than a whole one.
typedef float floats;
ACCESS(floats)
INLINE value load_float(__global const float *from, int step, int lanes) {
    if (step != 1) return load_floats(from, step, lanes);
    return __builtin_ia32_loadups512_mask((const float *)(ulong)from, ZERO, (1 << lanes) - 1);
}
INLINE void store_float(value x, __global float *to, int step, int lanes) {
    if (step != 1) store_floats(x, to, step, lanes);
    else __builtin_ia32_storeups512_mask((float *)(ulong)to, x, (1 << lanes) - 1);
}
#else
ACCESS(float)
#endif
ACCESS(char) ACCESS(short) ACCESS(int) ACCESS(long)
ACCESS(uchar) ACCESS(ushort) ACCESS(uint) ACCESS(ulong)
#if defined cl_khr_fp64 && !defined INTEGRAL
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
ACCESS(double)
#endif

#define LOAD_AS(type) JOINED(load_, type)
#define STORE_AS(type) JOINED(store_, type)
