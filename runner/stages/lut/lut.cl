// The kernel of a lut that is not fused. The batch is one long row of samples, and a work item maps RUN of them.
// Sample i is mapped where bit (i % PERIOD) of MAPPED is set, and otherwise keeps its value.

INLINE OUT_T map_one(IN_T x, size_t i, __global const OUT_T *table) {
    if (MAPPED >> (i % PERIOD) & 1) return table[x - LOWEST];
#ifdef OUT_PEAK
    return MIN(MAX((int)x, OUT_FLOOR), OUT_PEAK);
#else
    return x;
#endif
}

#ifdef CPU

// Bytes are looked up in registers. A vector starts on a multiple of its length, so one mask serves them all.
#if BYTES && 32 % PERIOD == 0 && defined(AVX512)
#define LANES 64
typedef block bytes;
typedef __global const block *Table;

INLINE Table hold(__global const uchar *table) { return (Table)table; }

INLINE bytes map_bytes(bytes x, const Table *t) { return pick_bytes(*t, x); }
#elif BYTES && 32 % PERIOD == 0 && defined(__AVX2__)
#define LANES 32
typedef char bytes __attribute__((vector_size(LANES), aligned(1)));
typedef struct { bytes row[16]; } Table;

// A shuffle looks up one row of sixteen entries, and gives 0 for a negative index. Each row is stored XORed with
// the row before it, within each half of the table. map_bytes lowers the index by 16 for each row, so it XORs
// the rows up to the byte's own. All but that row cancel, which leaves the byte's entry.
INLINE Table hold(__global const uchar *table) {
    Table held;
    for (int row = 0; row < 16; row++)
        for (int i = 0; i < LANES; i++)
            held.row[row][i] = table[16 * row + i % 16] ^ (row % 8 ? table[16 * row - 16 + i % 16] : 0);
    return held;
}

INLINE bytes map_bytes(bytes x, const Table *t) {
    bytes index = x & (char)127, low = x ^ x, high = low;
    UNROLL for (int row = 0; row < 8; row++, index -= (char)16) {
        low ^= __builtin_ia32_pshufb256(t->row[row], index);
        high ^= __builtin_ia32_pshufb256(t->row[row + 8], index);
    }
    return __builtin_ia32_pblendvb256(low, high, x);
}
#endif

WORKER void map_run(__global const IN_T *restrict in, __global OUT_T *restrict out,
                    __global const OUT_T *restrict table, size_t i, size_t end) {
#ifdef LANES
    Table held = hold(table);
    bytes mapped;
    UNROLL for (int lane = 0; lane < LANES; lane++) mapped[lane] = -(MAPPED >> (lane % PERIOD) & 1);
    for (; i + LANES <= end; i += LANES) {
        bytes x = *(__global const bytes *)(in + i);
        *(__global bytes *)(out + i) = (map_bytes(x, &held) & mapped) | (x & ~mapped);
    }
#endif
    for (; i < end; i++) out[i] = map_one(in[i], i, table);
}

#else

#define OF_FOUR(type) type##4
#define FOUR(type) OF_FOUR(type)

// Neighbouring work items take neighbouring groups of four samples, so that their loads coalesce.
WORKER void map_group(__global const IN_T *restrict in, __global OUT_T *restrict out,
                      __global const OUT_T *restrict table, size_t first, size_t total) {
    UNROLL for (int turn = 0; turn < RUN / 4; turn++) {
        size_t i = first + 4 * (turn * get_local_size(0) + get_local_id(0));
        if (i + 4 <= total) {
            FOUR(IN_T) x = *(__global const FOUR(IN_T) *)(in + i);
            *(__global FOUR(OUT_T) *)(out + i) = (FOUR(OUT_T))(
                map_one(x.s0, i, table), map_one(x.s1, i + 1, table),
                map_one(x.s2, i + 2, table), map_one(x.s3, i + 3, table));
        } else {
            for (; i < total; i++) out[i] = map_one(in[i], i, table);
        }
    }
}

#endif

__kernel void lut(__global const IN_T *in, __global OUT_T *out, __global const OUT_T *table, int count) {
    size_t total = (size_t)count * get_global_size(1);
    size_t first = (get_group_id(1) * get_num_groups(0) + get_group_id(0)) * get_local_size(0) * RUN;
    if (first >= total) return;
#ifdef CPU
    map_run(in, out, table, first, MIN(first + RUN, total));
#else
    map_group(in, out, table, first, total);
#endif
}
