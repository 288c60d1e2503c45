// The operations of `expr` that OpenCL's own functions do not compute alike on every device.

#if LANES == 1
// The correctly rounded quotient. OpenCL allows `/` an error of 2.5 ulp, which the exact remainder then corrects.
INLINE float corrected_quotient(float a, float b) {
    int a_exponent = (as_int(a) >> 23) & 255, b_exponent = (as_int(b) >> 23) & 255;
    uint top = (as_uint(a) & 0x7FFFFF) | 0x800000, bottom = (as_uint(b) & 0x7FFFFF) | 0x800000;
    int exponent = a_exponent - b_exponent + 127 - (top < bottom);
    if (MIN(a_exponent, b_exponent) == 0 || MAX(a_exponent, b_exponent) == 255 || exponent < 1) return a / b;
    if (top < bottom) top <<= 1;
    uint digits = (uint)((float)top / (float)bottom * 0x1p23f);
    // Both terms overflow, but their difference is small. A quotient never lies halfway between two floats.
    int twice_rest = 2 * as_int((top << 23) - digits * bottom), unit = bottom;
    UNROLL for (int turn = 0; turn < 5; turn++) {
        int change = (twice_rest > unit) - (twice_rest < -unit);
        digits += change;
        twice_rest -= 2 * change * unit;
    }
    uint size = exponent > 254 ? 0x7F800000 : ((uint)(exponent - 1) << 23) + digits;
    return as_float(size | ((as_uint(a) ^ as_uint(b)) & 0x80000000));
}
#endif

INLINE N(float) N(quotient)(N(float) a, N(float) b) {
#if defined CPU && defined POCL_DEVICE_ADDRESS_BITS
    return a / b;  // PoCL uses the processor's division, which is correctly rounded.
#elif LANES == 1
    return corrected_quotient(a, b);
#else
    for (int lane = 0; lane < LANES; lane++) a[lane] = corrected_quotient(a[lane], b[lane]);
    return a;
#endif
}

INLINE N(float) N(magnitude)(N(float) x) { return N(from_bits)(N(bits_of)(x) & 0x7FFFFFFF); }
INLINE N(float) N(lesser)(N(float) a, N(float) b) { return (a < b) | (a != a) ? a : b; }
INLINE N(float) N(greater)(N(float) a, N(float) b) { return (a > b) | (a != a) ? a : b; }

// Ties go to even. From 2^23 on, every float is whole.
INLINE N(float) N(nearest_whole)(N(float) x) {
    N(float) size = N(magnitude)(x);
    N(int) whole = N(bits_of)(size + 0x1p23f - 0x1p23f) | (N(bits_of)(x) & ~0x7FFFFFFF);
    return size < 0x1p23f ? N(from_bits)(whole) : x;
}

INLINE N(float) N(whole_below)(N(float) x) {
    N(float) whole = N(nearest_whole)(x);
    return whole > x ? whole - 1.0f : whole;
}

// Devices make NaNs with different bits.
INLINE N(float) N(with_plain_nan)(N(float) x) {
    N(int) bits = N(bits_of)(x);
    return N(from_bits)((bits & 0x7FFFFFFF) > 0x7F800000 ? (N(int))0x7FC00000 : bits);
}

// `to_sample` for the whole range of an int.
INLINE N(int) N(to_int32)(N(float) x) {
    N(float) inside = MAX(x, (N(float))-0x1p31f);
    inside = N(nearest_whole)(MIN(inside, (N(float))0x1.fffffep30f));
#if LANES == 1
    int whole = (int)inside;
#else
    N(int) whole = CAST(inside, N(int));
#endif
    return x >= 0x1p31f ? (N(int))0x7FFFFFFF : whole;
}
