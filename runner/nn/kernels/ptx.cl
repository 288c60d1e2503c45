// The instructions of NVIDIA's GPUs that OpenCL C cannot express. A `place` is an address in local memory.

#define PLACE_OF(pointer) ((uint)(pointer))

// Copies are asynchronous, in groups that complete in order. COPY_IF writes zeros if its condition is false.
#if defined WGMMA && PIECE == 16  // Only then is it faster to bypass the first-level cache.
#define COPY_INSTRUCTION "cp.async.cg.shared.global"
#else
#define COPY_INSTRUCTION "cp.async.ca.shared.global"
#endif
#define COPY(place, from, bytes) \
    __asm__ volatile(COPY_INSTRUCTION " [%0], [%1], %2;" :: "r"((uint)(place)), "l"(from), "n"(bytes) : "memory")
#define COPY_IF(is_wanted, place, from, bytes) __asm__ volatile(COPY_INSTRUCTION " [%0], [%1], %2, %3;" \
    :: "r"((uint)(place)), "l"(from), "n"(bytes), "r"((is_wanted) ? bytes : 0) : "memory")
#define END_COPY_GROUP() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES_BUT(groups) __asm__ volatile("cp.async.wait_group %0;" :: "n"(groups) : "memory")

// A warp loads 16 rows of 32 bytes, as `product` wants them. Lane i names row i % 16, and its half i / 16.
#define LOAD_MATRICES(name, form) INLINE uint4 name(uint place) { \
    uint a, b, c, d; \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(place) : "memory"); \
    return (uint4)(a, b, c, d); \
}
LOAD_MATRICES(load_rows, "")
LOAD_MATRICES(load_columns, ".trans")  // This transposes each quarter.

INLINE uint4 load_chunk(uint place) {
    uint a, b, c, d;
    __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(place) : "memory");
    return (uint4)(a, b, c, d);
}
INLINE void store_chunk(uint4 x, uint place) {
    __asm__ volatile("st.shared.v4.b32 [%4], {%0, %1, %2, %3};" :: "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(place) : "memory");
}

INLINE uint of_lane(uint x, int lane) {
    uint other;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(other) : "r"(x), "r"(lane));
    return other;
}

// Returns the `x` of the lane whose number differs from this one's in the bits of `distance`.
INLINE float of_other_lane(float x, int distance) {
    float other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(x), "r"(distance));
    return other;
}

// A warp multiplies 16 rows by 8 columns over 8 words, and adds `sum`. Lane 4g + t holds words t and t + 4 of
// rows g and g + 8 and of column g, and gets columns 2t and 2t + 1 of those rows.
#define PRODUCT(name, shape, type, held) INLINE type##4 name(uint4 rows, uint2 columns, type##4 sum) { \
    type a, b, c, d; \
    __asm__("mma.sync.aligned." shape " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" \
        : "=" held(a), "=" held(b), "=" held(c), "=" held(d) \
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(columns.x), "r"(columns.y), \
          held(sum.x), held(sum.y), held(sum.z), held(sum.w)); \
    return (type##4)(a, b, c, d); \
}
PRODUCT(product_half16bits, "m16n8k16.row.col.f32.f16.f16.f32", float, "f")
PRODUCT(product_of_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32", float, "f")
PRODUCT(product_uchar, "m16n8k32.row.col.s32.u8.s8.s32", int, "r")
PRODUCT(product_char, "m16n8k32.row.col.s32.s8.s8.s32", int, "r")

// Each hexadecimal digit of `picks` names one of the eight bytes of `low` and `high`.
INLINE uint picked_bytes(uint low, uint high, uint picks) {
    uint bytes;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(picks));
    return bytes;
}

INLINE float2 from_halves(uint pair) {
    float low, high;
    __asm__("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }" : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}
INLINE uint to_halves(float low, float high) {
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// A float is the sum of two TF32 numbers, and three of their four products are exact to float32's last bits.
// Tensor cores round their sums towards zero, which would drift over a long depth, so `sum` is added outside them.
#define LEADING(bits) ((bits) + 0x1000 & 0xffffe000)
INLINE float4 product_float(uint4 rows, uint2 columns, float4 sum) {
    uint4 rest_of_rows = as_uint4(as_float4(rows) - as_float4(LEADING(rows)));
    uint2 rest_of_columns = as_uint2(as_float2(columns) - as_float2(LEADING(columns)));
    float4 small = product_of_tf32(LEADING(rows), rest_of_columns, product_of_tf32(rest_of_rows, LEADING(columns), 0));
    return sum + product_of_tf32(LEADING(rows), LEADING(columns), small);
}
