// A work group takes BLOCK_ROWS pixels and COLUMNS output channels on the tensor cores. The depth goes in steps of
// CHUNKS x 16 bytes a row, through a ring in local memory that is filled STAGES - 1 steps ahead.

#define GROUP (32 * WARPS_DOWN * WARPS_ACROSS)
#define BANDS (BLOCK_ROWS / WARPS_DOWN / 16)  // Of 16 rows, in a warp.
#define RUNS (COLUMNS / WARPS_ACROSS / 32)  // Of 32 columns. Weights are packed so that a lane gets 8 adjacent ones.
#define PIXEL_CHUNKS (BLOCK_ROWS * CHUNKS)
#define WEIGHT_CHUNKS (COLUMNS * CHUNKS)
#define STAGE_CHUNKS (PIXEL_CHUNKS + WEIGHT_CHUNKS)
#define PIECES (CHUNKS * 16 / PIECE)  // The copies that make a row of a step.
#define ROWS_APART (GROUP / PIECES)
#define ROWS_FETCHED (BLOCK_ROWS / ROWS_APART)
// The chunks of a row change places, so that those of eight rows lie in different banks.
#define CHUNK_OF(row, chunk) ((row) * CHUNKS + ((chunk) ^ (row) / (8 / CHUNKS) % CHUNKS))

INLINE float4 product_half16bits(uint4 rows, uint2 columns, float4 sum) { return product_of_halves(rows, columns, sum); }

// A float is the sum of two TF32 numbers, and three of their four products are exact to float32's last bits.
// Tensor cores round their sums towards zero, which would drift over a long depth, so the last addition is not theirs.
#define LEADING(bits) ((bits) + 0x1000 & 0xffffe000)
INLINE float4 product_float(uint4 rows, uint2 columns, float4 sum) {
    uint4 rest_of_rows = as_uint4(as_float4(rows) - as_float4(LEADING(rows)));
    uint2 rest_of_columns = as_uint2(as_float2(columns) - as_float2(LEADING(columns)));
    float4 small = product_of_tf32(LEADING(rows), rest_of_columns, product_of_tf32(rest_of_rows, LEADING(columns), 0));
    return sum + product_of_tf32(LEADING(rows), LEADING(columns), small);
}

#define AS_SUMS JOINED(as_, JOINED(SUM, 4))

typedef union { float each[8]; float2 pairs[4]; float4 quads[2]; } Run;

INLINE Run run_float(__global const float *from) {
    Run run;
    UNROLL for (int at = 0; at < 2; at++) run.quads[at] = ((__global const float4 *)from)[at];
    return run;
}
INLINE Run run_half16bits(__global const half16bits *from) {
    uint4 words = *(__global const uint4 *)from;
    Run run = {.pairs = {from_halves(words.x), from_halves(words.y), from_halves(words.z), from_halves(words.w)}};
    return run;
}
INLINE void store_run_float(Run run, __global float *to) {
    UNROLL for (int at = 0; at < 2; at++) ((__global float4 *)to)[at] = run.quads[at];
}
INLINE void store_run_half16bits(Run run, __global half16bits *to) {
    float *x = run.each;
    *(__global uint4 *)to = (uint4)(to_halves(x[0], x[1]), to_halves(x[2], x[3]), to_halves(x[4], x[5]), to_halves(x[6], x[7]));
}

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

// Visits the warp's runs. Those beyond the edge name the last one inside it, so that they may load but not store.
#define EACH_RUN(...) \
    UNROLL for (int line = 0; line < 2 * BANDS; line++) UNROLL for (int run = 0; run < RUNS; run++) { \
        int row = warp_row + line * 8 + lane / 4, column = first_column + run * 32; \
        int channel = group * g.columns + MIN(column, (g.columns - 1) & ~7); \
        long at = first_row * (g.groups * g.columns) + (MIN(row, rows - 1) * (g.groups * g.columns) + channel); \
        long pixel = first_row + MIN(row, rows - 1); \
        __VA_ARGS__ \
    }

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void conv_tensor_cores(
    __global const uint4 *weights, __global const SUM *bias, __global const int4 *taps, __global const IN *padding,
    int steps, CONVOLUTION_PARAMETERS
) {
    __local uint4 ring[STAGES * STAGE_CHUNKS];
    const Geometry g = *geometry;
    uint id = get_local_id(0), lane = id % 32, warp_across = id / 32 % WARPS_ACROSS;
    uint warp_row = id / 32 / WARPS_ACROSS * BANDS * 16, own_row = id / PIECES, own_piece = id % PIECES;
    uint block = get_group_id(0), tiles = (g.columns + COLUMNS - 1) / COLUMNS;
    int tile = block % tiles, group = block / tiles % g.groups;
    int first_column = tile * COLUMNS + warp_across * RUNS * 32 + lane % 4 * 8;
    long first_row = (long)(block / tiles / g.groups) * BLOCK_ROWS;
    int rows = MIN(BLOCK_ROWS, (long)frames * g.items * g.out_height * g.out_width - first_row);
    weights += (long)(group * tiles + tile) * steps * WEIGHT_CHUNKS + id;
    x += group * g.channels;

    Corner corners[ROWS_FETCHED];
    UNROLL for (int at = 0; at < ROWS_FETCHED; at++) {
        long row = first_row + MIN((int)own_row + at * ROWS_APART, rows - 1);
#ifdef POINTWISE
        corners[at].offset = row * g.pixel_stride + g.offset + own_piece * (PIECE / sizeof(IN));
#else
        corners[at] = corner_of(&g, row);
#endif
    }
#ifdef POINTWISE
#define COPY_PIECE(place, corner, step) COPY(place, x + corner.offset + (step) * (CHUNKS * 16 / sizeof(IN)), PIECE)
#define NEXT_TAP(step)
#else
    int4 tap = taps[own_piece];
#ifdef COPIES_PADDING
#define COPY_PIECE(place, corner, step) COPY(place, is_inside(&g, corner, tap) ? x + corner.offset + tap.x : padding, PIECE)
#else
#define COPY_PIECE(place, corner, step) COPY_IF(is_inside(&g, corner, tap), place, x + corner.offset + tap.x, PIECE)
#endif
#define NEXT_TAP(step) tap = taps[((step) + 1) * PIECES + own_piece];
#endif

#define FILL(step, stage) \
    if ((step) < steps) { \
        uint start = PLACE_OF(ring) + (stage) * STAGE_CHUNKS * 16; \
        UNROLL for (int at = 0; at < ROWS_FETCHED; at++) { \
            uint chunk = CHUNK_OF(own_row + at * ROWS_APART, own_piece * PIECE / 16); \
            COPY_PIECE(start + chunk * 16 + own_piece * PIECE % 16, corners[at], step); \
        } \
        NEXT_TAP(step) \
        UNROLL for (int at = 0; at < WEIGHT_CHUNKS; at += GROUP) \
            if (at + GROUP <= WEIGHT_CHUNKS || at + id < WEIGHT_CHUNKS) \
                COPY(start + (PIXEL_CHUNKS + at + id) * 16, weights + (step) * WEIGHT_CHUNKS + at, 16); \
    } \
    END_COPY_GROUP();

    UNROLL for (int step = 0; step < STAGES - 1; step++) { FILL(step, step) }

    JOINED(SUM, 4) sums[BANDS][RUNS * 4];
    UNROLL for (int run = 0; run < RUNS; run++) {
        Run biases = run_float((__global const float *)bias + group * tiles * COLUMNS + first_column + run * 32);
        UNROLL for (int band = 0; band < BANDS; band++)
            UNROLL for (int at = 0; at < 4; at++) sums[band][run * 4 + at] = AS_SUMS(biases.pairs[at].xyxy);
    }

    _Pragma("unroll 1") for (int step = 0, stage = 0, free = STAGES - 1; step < steps; step++) {
        AWAIT_COPIES_BUT(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        __local const uint4 *current = ring + stage * STAGE_CHUNKS;
        UNROLL for (int slice = 0; slice < CHUNKS / 2; slice++) {
            uint4 pixels[BANDS], filters[RUNS * 2];
            UNROLL for (int band = 0; band < BANDS; band++)
                pixels[band] = load_rows(PLACE_OF(current + CHUNK_OF(warp_row + lane % 16, slice * 2 + lane / 16) + band * 16 * CHUNKS));
            UNROLL for (int at = 0; at < RUNS * 2; at++)
                filters[at] = current[PIXEL_CHUNKS + (slice * (COLUMNS / 16) + warp_across * RUNS * 2 + at) * 32 + lane];
            if (slice == 0) { FILL(step + STAGES - 1, free) }
            UNROLL for (int at = 0; at < RUNS * 4; at++)
                UNROLL for (int band = 0; band < BANDS; band++)
                    sums[band][at] = JOINED(product_, IN)(pixels[band], at % 2 ? filters[at / 2].zw : filters[at / 2].xy, sums[band][at]);
        }
        free = stage;
        stage = stage == STAGES - 1 ? 0 : stage + 1;
    }

    Run made[2 * BANDS][RUNS];
    EACH_RUN(UNROLL for (int own = 0; own < 4; own++) {
        float4 sum = convert_float4(sums[line / 2][run * 4 + own]);
        made[line][run].pairs[own] = line % 2 ? sum.zw : sum.xy;
    })
#ifdef WHOLE_RUNS
    // All the loads come before any store, so that they are in flight together.
    EACH_RUN(
        EXTRAS(EXTRA_RUN)
        UNROLL for (int own = 0; own < 8; own++) made[line][run].each[own] = mapped(made[line][run].each[own] EXTRAS(EXTRA_OF_RUN));
    )
    EACH_RUN(if (row < rows && column < g.columns) JOINED(store_run_, OUT)(made[line][run], out + OUT_INDEX);)
#else
    const int lanes = 1;
    EACH_RUN(UNROLL for (int own = 0; own < 8; own++, at++, channel++)
        if (row < rows && column + own < g.columns) FINISH(made[line][run].each[own]);
    )
#endif
}
