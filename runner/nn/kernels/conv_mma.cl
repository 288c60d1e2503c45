// A work group takes BLOCK_ROWS pixels and COLUMNS output channels on the tensor cores. The depth goes in steps of
// CHUNKS x 16 bytes a row, through a ring in local memory that is filled AHEAD steps ahead.
// With WGMMA, four warps multiply together, and straight from the ring. Otherwise each warp loads its own operands.

#define GROUP (32 * WARPS_DOWN * WARPS_ACROSS)
#define BAND_ROWS (16 * WARPS_DOWN)  // A warp has 16 rows of each band.
#define BANDS (BLOCK_ROWS / BAND_ROWS)
#define RUNS (COLUMNS / WARPS_ACROSS / 32)  // Of 32 columns. Weights are packed so that a lane gets 8 adjacent ones.
#define PIXEL_CHUNKS (BLOCK_ROWS * CHUNKS)
#define WEIGHT_CHUNKS (COLUMNS * CHUNKS)
#define STAGE_CHUNKS (PIXEL_CHUNKS + WEIGHT_CHUNKS)
#define AHEAD (STAGES - 1 - OVERLAP)  // OVERLAP steps may still be multiplied when the next one begins.
#define PIECES (CHUNKS * 16 / PIECE)  // The copies that make a row of a step.
#define ROWS_APART (GROUP / PIECES)
#define ROWS_FETCHED (BLOCK_ROWS / ROWS_APART)
// The chunks of a row change places, so that those of eight rows lie in different banks.
#define CHUNK_OF(row, chunk) ((row) * CHUNKS + ((chunk) ^ (row) / (8 / CHUNKS) % CHUNKS))

#define AS_SUMS JOINED(as_, JOINED(SUM, 4))

// Visits the warp's runs in some of its lines of 8 rows. Runs beyond the edge get the indices of the last one
// inside it, so they may load but must not store.
#define EACH_RUN(...) \
    UNROLL for (int line = first_line; line < first_line + LINES; line++) UNROLL for (int run = 0; run < RUNS; run++) { \
        int row = warp_row + line / 2 * BAND_ROWS + line % 2 * 8 + lane / 4, column = first_column + run * 32; \
        int channel = group * g.columns + MIN(column, (g.columns - 1) & ~7); \
        long at = first_row * (g.groups * g.columns) + (MIN(row, rows - 1) * (g.groups * g.columns) + channel); \
        long pixel = first_row + MIN(row, rows - 1); \
        __VA_ARGS__ \
    }
#define LINES (BANDS * RUNS > 4 ? (RUNS > 4 ? 1 : 2) : 2 * BANDS)  // As many as the registers allow.

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void conv_tensor_cores(
    __global const uint4 *weights, __global const SUM *bias, __global const int4 *taps, __global const IN *padding,
    int steps, CONVOLUTION_PARAMETERS
) {
#ifdef WGMMA
    LARGE_LOCAL_MEMORY(ring, STAGES * STAGE_CHUNKS * 16);
#else
    __local uint4 chunks[STAGES * STAGE_CHUNKS];
    uint ring = PLACE_OF(chunks);
#endif
    const Geometry g = *geometry;
    uint id = get_local_id(0), lane = id % 32, warp_across = id / 32 / WARPS_DOWN % WARPS_ACROSS;
    uint warp_row = id / 32 % WARPS_DOWN * 16, own_row = id / PIECES, own_piece = id % PIECES;
    uint block = get_group_id(0), tiles = (g.columns + COLUMNS - 1) / COLUMNS;
    int tile = block % tiles, group = block / tiles % g.groups;
    int first_column = tile * COLUMNS + warp_across * RUNS * 32 + lane % 4 * 8;
    long first_row = (long)(block / tiles / g.groups) * BLOCK_ROWS;
    int rows = MIN(BLOCK_ROWS, (long)frames * g.items * g.out_height * g.out_width - first_row);
    weights += (long)(group * tiles + tile) * steps * WEIGHT_CHUNKS + id;
    x += group * g.channels;

    Corner corners[ROWS_FETCHED];
#define FETCHED_ROW(at) (first_row + MIN((int)own_row + (at) * ROWS_APART, rows - 1))
#ifdef POINTWISE
    UNROLL for (int at = 0; at < ROWS_FETCHED; at++)
        corners[at].offset = FETCHED_ROW(at) * g.pixel_stride + g.offset + own_piece * (PIECE / sizeof(IN));
#define COPY_PIECE(place, corner, step) \
    COPY_IF(OWN_CHANNEL(step) < g.channels, place, x + corner.offset + (step) * (CHUNKS * 16 / sizeof(IN)), PIECE)
#define OWN_CHANNEL(step) (int)(((step) * PIECES + own_piece) * (PIECE / sizeof(IN)))
#define NEXT_TAP(step)
#else
    // The lanes that copy the same rows share the divisions that find them.
    UNROLL for (int first = 0; first < ROWS_FETCHED; first += PIECES) {
        Corner own = corner_of(&g, FETCHED_ROW(first + (int)own_piece));
        UNROLL for (int at = first; at < MIN(first + PIECES, ROWS_FETCHED); at++) {
            int from = lane - own_piece + at - first;
            corners[at].offset = (long)of_lane(own.offset >> 32, from) << 32 | of_lane(own.offset, from);
            corners[at].y = of_lane(own.y, from), corners[at].x = of_lane(own.x, from);
        }
    }
    int4 tap = taps[own_piece];
#ifdef COPIES_PADDING
#define COPY_PIECE(place, corner, step) COPY(place, is_inside(&g, corner, tap) ? x + corner.offset + tap.x : padding, PIECE)
#else
#define COPY_PIECE(place, corner, step) COPY_IF(is_inside(&g, corner, tap), place, x + corner.offset + tap.x, PIECE)
#endif
#define NEXT_TAP(step) tap = taps[((step) + 1) * PIECES + own_piece];
#endif

#define STAGE_PLACE(stage) (ring + (stage) * STAGE_CHUNKS * 16)
#define PIECE_PLACE(stage, at) \
    (STAGE_PLACE(stage) + CHUNK_OF(own_row + (at) * ROWS_APART, own_piece * PIECE / 16) * 16 + own_piece * PIECE % 16)
#define FILL(step, stage) \
    if ((step) < steps) { \
        UNROLL for (int at = 0; at < WEIGHT_CHUNKS; at += GROUP) \
            if (at + GROUP <= WEIGHT_CHUNKS || at + id < WEIGHT_CHUNKS) \
                COPY(STAGE_PLACE(stage) + (PIXEL_CHUNKS + at + id) * 16, weights + (step) * WEIGHT_CHUNKS + at, 16); \
        UNROLL for (int at = 0; at < ROWS_FETCHED; at++) COPY_PIECE(PIECE_PLACE(stage, at), corners[at], step); \
        NEXT_TAP(step) \
    } \
    END_COPY_GROUP();

    UNROLL for (int step = 0; step < AHEAD; step++) { FILL(step, step) }

    JOINED(SUM, 4) sums[BANDS][RUNS * 4];
    UNROLL for (int run = 0; run < RUNS; run++) {
        Run biases = run_float((__global const float *)bias + group * tiles * COLUMNS + first_column + run * 32);
        UNROLL for (int band = 0; band < BANDS; band++)
            UNROLL for (int at = 0; at < 4; at++) sums[band][run * 4 + at] = AS_SUMS(biases.pairs[at].xyxy);
    }
#ifdef PROLOGUE
    long images[ROWS_FETCHED];
    UNROLL for (int at = 0; at < ROWS_FETCHED; at++) images[at] = image_of(&g, FETCHED_ROW(at));
#endif

    // A loop that might be skipped would copy the sums after it, and the assembler would then wait for every product.
    int step = 0, stage = 0, free = AHEAD;
    _Pragma("unroll 1") do {
#ifdef PROLOGUE
        // Each lane maps the pieces that it copied itself, which takes no further barrier.
#define INPUT_RUNS(name, type, index) \
        Run name##_runs[ROWS_FETCHED]; \
        UNROLL for (int at = 0; at < ROWS_FETCHED; at++) { \
            long image = images[at]; \
            name##_runs[at] = run_##type(name + index); \
        }
#define INPUT_OF_RUN(name, type, index) , name##_runs[at].each[own]
        int channel = MIN(OWN_CHANNEL(step), g.channels - 8);
        INPUT_EXTRAS(INPUT_RUNS)
        AWAIT_COPIES_BUT(AHEAD - 1);
        if (OWN_CHANNEL(step) < g.channels) {
            uint4 pieces[ROWS_FETCHED];
            UNROLL for (int at = 0; at < ROWS_FETCHED; at++) pieces[at] = load_chunk(PIECE_PLACE(stage, at));
            UNROLL for (int at = 0; at < ROWS_FETCHED; at++) {
                Run run = run_of_halves(pieces[at]);
                UNROLL for (int own = 0; own < 8; own++) run.each[own] = mapped_input(run.each[own] INPUT_EXTRAS(INPUT_OF_RUN));
                store_chunk(halves_of_run(run), PIECE_PLACE(stage, at));
            }
        }
#else
        AWAIT_COPIES_BUT(AHEAD - 1);
#endif
#ifdef WGMMA
        PUBLISH_TO_TENSOR_CORES();
        barrier(CLK_LOCAL_MEM_FENCE);
        ulong pixels = matrix_at(STAGE_PLACE(stage) + warp_row / 64 * 64 * CHUNKS * 16);
        ulong filters = matrix_at(STAGE_PLACE(stage) + (PIXEL_CHUNKS + warp_across * RUNS * 32 * CHUNKS) * 16);
        BEGIN_PRODUCT_GROUP();
        UNROLL for (int slice = 0; slice < CHUNKS / 2; slice++)
            UNROLL for (int band = 0; band < BANDS; band++)
                add_product(pixels + band * BAND_ROWS * CHUNKS + slice * 2, filters + slice * 2, (SUM *)sums[band]);
        END_PRODUCT_GROUP();
        FILL(step + AHEAD, free)
        AWAIT_PRODUCTS_BUT(OVERLAP);
#else
        barrier(CLK_LOCAL_MEM_FENCE);
        __local const uint4 *current = chunks + stage * STAGE_CHUNKS;
        UNROLL for (int slice = 0; slice < CHUNKS / 2; slice++) {
            uint4 pixels[BANDS], filters[RUNS * 2];
            UNROLL for (int band = 0; band < BANDS; band++)
                pixels[band] = load_rows(PLACE_OF(current + CHUNK_OF(warp_row + lane % 16, slice * 2 + lane / 16) + band * BAND_ROWS * CHUNKS));
            UNROLL for (int at = 0; at < RUNS * 2; at++)
                filters[at] = current[PIXEL_CHUNKS + (slice * (COLUMNS / 16) + warp_across * RUNS * 2 + at) * 32 + lane];
            if (slice == 0) { FILL(step + AHEAD, free) }
            UNROLL for (int at = 0; at < RUNS * 4; at++)
                UNROLL for (int band = 0; band < BANDS; band++)
                    sums[band][at] = JOINED(product_, IN)(pixels[band], at % 2 ? filters[at / 2].zw : filters[at / 2].xy, sums[band][at]);
        }
#endif
        free = free == STAGES - 1 ? 0 : free + 1;
        stage = stage == STAGES - 1 ? 0 : stage + 1;
    } while (++step < steps);
#ifdef WGMMA
    AWAIT_PRODUCTS_BUT(0);
    UNROLL for (int band = 0; band < BANDS; band++) receive_sums((SUM *)sums[band]);
#endif

    UNROLL for (int first_line = 0; first_line < 2 * BANDS; first_line += LINES) {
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
}
