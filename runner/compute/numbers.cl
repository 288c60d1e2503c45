// Conversions between kinds of number, exact on every device. Included once for each vector width, with
// LANES defined: `int_16`, `to_sample_16` and so on.

#define PASTE(name, lanes) name##_##lanes
#define WITH_LANES(name, lanes) PASTE(name, lanes)
#define N(name) WITH_LANES(name, LANES)

#if LANES == 1
typedef int int_1;
typedef float float_1;
INLINE int bits_of_1(float x) { return as_int(x); }
INLINE float from_bits_1(int x) { return as_float(x); }
INLINE float to_float_1(int x) { return (float)x; }
#else
typedef VECTOR(int, LANES) N(int);
typedef VECTOR(float, LANES) N(float);
INLINE N(int) N(bits_of)(N(float) x) { return __builtin_astype(x, N(int)); }
INLINE N(float) N(from_bits)(N(int) x) { return __builtin_astype(x, N(float)); }
INLINE N(float) N(to_float)(N(int) x) { return CAST(x, N(float)); }
#endif

// To nearest, ties to even. Adding 1.5 * 2^23 leaves the integer in the low bits.
INLINE N(int) N(rounded)(N(float) x) {
#if defined AVX512 && LANES == 16
    return __builtin_ia32_cvtps2dq512_mask(x, (int_16)0, -1, 4);
#else
    return N(bits_of)(x + 12582912.0f) - 0x4B400000;
#endif
}

// Likewise, saturated; NaN gives `floor`.
INLINE N(int) N(to_sample)(N(float) x, float floor, float peak) {
    x = MAX(x, (N(float))floor);
    x = MIN(x, (N(float))peak);
    return N(rounded)(x);
}

// float16 travels as its bits, since not every device has the type.
INLINE N(int) N(to_half)(N(float) x) {
    N(int) sign = (N(bits_of)(x) >> 16) & 0x8000, size = N(bits_of)(x) & 0x7FFFFFFF;
    N(int) special = size > 0x7F800000 ? (N(int))0x7E00 : (N(int))0x7C00;
    N(int) subnormal = N(bits_of)(N(from_bits)(size) + 0.5f) - 0x3F000000;
    N(int) normal = (size - 0x38000000 + 0xFFF + ((size >> 13) & 1)) >> 13;
    return sign | (size >= 0x47800000 ? special : size < 0x38800000 ? subnormal : normal);
}

INLINE N(float) N(from_half)(N(int) x) {
    N(int) size = x & 0x7FFF;
    N(int) subnormal = N(bits_of)(N(to_float)(size) * 0x1p-24f);
    N(int) bits = size >= 0x7C00 ? (size << 13) | 0x7F800000 : size < 0x400 ? subnormal : (size << 13) + 0x38000000;
    return N(from_bits)(bits | ((x & 0x8000) << 16));
}
