// What the instructions in ptx.cl and wgmma.cl compute, by NVIDIA's PTX manual, in OpenCL C for Oclgrind. Lanes exchange
// their operands through `shared`, which has 8 words for each work item. Copies and products end at once.

// Oclgrind keeps the number of a buffer in the top 16 bits of an address.
#define PLACE_OF(pointer) ((uint)((ulong)(pointer) >> 48 << 20 | (ulong)(pointer) & 0xfffff))
#define AT_PLACE(type, place) ((__local type *)((ulong)((place) >> 20) << 48 | (place) & 0xfffff))

#define COPY(place, from, bytes) COPY_IF(true, place, from, bytes)
#define COPY_IF(is_wanted, place, from, bytes) copy_if(is_wanted, place, (__global const uint2 *)(from), bytes)
INLINE void copy_if(bool is_wanted, uint place, __global const uint2 *from, int bytes) {
    if (((ulong)from | place) % bytes) printf("a copy is not aligned\n");
    for (int at = 0; at < bytes / 8; at++) AT_PLACE(uint2, place)[at] = is_wanted ? from[at] : 0;
}
#define END_COPY_GROUP()
#define AWAIT_COPIES_BUT(groups)
#define load_chunk(place) (*AT_PLACE(uint4, place))
#define store_chunk(x, place) (*AT_PLACE(uint4, place) = x)

#define LANE (get_local_id(0) % 32)
#define OF_LANE(lane, word) shared[(get_local_id(0) - LANE + (lane)) * 8 + (word)]
INLINE void share(uint8 words, __local uint *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore8(words, get_local_id(0), shared);
    barrier(CLK_LOCAL_MEM_FENCE);
}
#define of_lane(x, lane) (share((uint8)(uint)(x), shared), OF_LANE(lane, 0))
#define of_other_lane(x, distance) as_float(of_lane(as_uint(x), LANE ^ (distance)))

#define load_rows(place) load_matrices(place, false, shared)
#define load_columns(place) load_matrices(place, true, shared)
INLINE uint4 load_matrices(uint place, bool is_transposed, __local uint *shared) {
    share(place, shared);
    ushort items[8];
    for (int at = 0; at < 8; at++) {
        int row = LANE / 4, column = LANE % 4 * 2 + at % 2;
        items[at] = AT_PLACE(ushort, OF_LANE(at / 2 * 8 + (is_transposed ? column : row), 0))[is_transposed ? row : column];
    }
    return as_uint4(vload8(0, items));
}

INLINE float2 from_halves(uint pair) { return vload_half2(0, (half *)&pair); }
INLINE uint to_halves(float low, float high) {
    uint pair;
    vstore_half2_rte((float2)(low, high), 0, (half *)&pair);
    return pair;
}
INLINE uint picked_bytes(uint low, uint high, uint picks) {
    return as_uint(shuffle2(as_uchar4(low), as_uchar4(high), convert_uchar4((uint4)picks >> (uint4)(0, 4, 8, 12) & 7)));
}

INLINE int sum_of(int4 x) { return x.x + x.y + x.z + x.w; }
#define terms_half16bits(a, b) dot(from_halves(a), from_halves(b))
#define terms_tf32(a, b) as_float(a & 0xffffe000) * as_float(b & 0xffffe000)
#define terms_uchar(a, b) sum_of(convert_int4(as_uchar4(a)) * convert_int4(as_char4(b)))
#define terms_char(a, b) sum_of(convert_int4(as_char4(a)) * convert_int4(as_char4(b)))
#define PRODUCT(kind, type) INLINE type##4 mma_##kind(uint4 rows, uint2 columns, type##4 sum, __local uint *shared) { \
    share((uint8)(rows, columns, 0, 0), shared); \
    for (int at = 0; at < 4; at++) for (int word = 0; word < 8; word++) { \
        uint a = OF_LANE(LANE / 4 * 4 + word % 4, at / 2 + word / 4 * 2); \
        uint b = OF_LANE((LANE % 4 * 2 + at % 2) * 4 + word % 4, 4 + word / 4); \
        ((type *)&sum)[at] += terms_##kind(a, b); \
    } \
    return sum; \
}
PRODUCT(half16bits, float) PRODUCT(tf32, float) PRODUCT(uchar, int) PRODUCT(char, int)
#define product_half16bits(...) mma_half16bits(__VA_ARGS__, shared)
#define product_of_tf32(...) mma_tf32(__VA_ARGS__, shared)
#define product_uchar(...) mma_uchar(__VA_ARGS__, shared)
#define product_char(...) mma_char(__VA_ARGS__, shared)

#ifdef WGMMA
#define LARGE_LOCAL_MEMORY(name, bytes) __local uint4 memory[(bytes) / 16 + 1]; uint name = PLACE_OF(memory)
#define PUBLISH_TO_TENSOR_CORES()
#define BEGIN_PRODUCT_GROUP()
#define END_PRODUCT_GROUP()
#define AWAIT_PRODUCTS_BUT(groups)
#define receive_sums(sums)

// The descriptor has the start and the distance between groups of eight rows, and its top bits give the row's length.
INLINE uint4 chunk_of(ulong matrix, int row, int chunk, __local uint4 *memory) {
    uint length = 16 >> (matrix >> 62), at = (matrix & 0x3fff) + row / 8 * (matrix >> 32 & 0x3fff) + row % 8 * length + chunk;
    return memory[at ^ at / 8 % length];
}
#define add_product(...) wgmma(__VA_ARGS__, memory)
INLINE void wgmma(ulong rows, ulong columns, SUM *sums, __local uint4 *memory) {
    for (int at = 0; at < COLUMNS / WARPS_ACROSS / 2; at++) for (int chunk = 0; chunk < 2; chunk++) {
        uint4 a = chunk_of(rows, get_local_id(0) / 32 % 4 * 16 + LANE / 4 + at / 2 % 2 * 8, chunk, memory);
        uint4 b = chunk_of(columns, at / 4 * 8 + LANE % 4 * 2 + at % 2, chunk, memory);
#define TERMS JOINED(terms_, IN)
        sums[at] += TERMS(a.x, b.x) + TERMS(a.y, b.y) + TERMS(a.z, b.z) + TERMS(a.w, b.w);
    }
}
#endif
