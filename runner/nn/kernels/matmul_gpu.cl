// A product of two computed matrices, of any strides. A work group of SIDE x SIDE work items takes a square of TILE,
// DEPTH terms at a time through local memory, and each work item sums 16 items of it. With TENSOR_CORES, SIDE is 16, and
// each of the eight warps takes 16 rows of 32 columns.

#define TILE (4 * SIDE)
#define GROUP (SIDE * SIDE)

#ifdef TENSOR_CORES
#define PITCH (SIDE + 2)  // This puts a warp's terms in different banks.
#define ROW_OF(line, at) (id / 64 * 16 + id % 32 / 4 + (at) / 2 * 8)
#define COLUMN_OF(line, at) (id / 32 % 2 * 32 + (line) * 8 + id % 4 * 2 + (at) % 2)
#define TERM(tile, k, line) ((__local uint *)tile[(k) + id % 4])[line]
#ifdef IS_HALF  // TF32 has the precision of float16, and the range of float32.
#define ADD_PRODUCT(rows, columns, sum) product_of_tf32(LEADING(rows), LEADING(columns), sum)
#else
#define ADD_PRODUCT product_float
#endif
#else
#define PITCH (SIDE + 1)
#define ROW_OF(line, at) (id / SIDE * 4 + (line))
#define COLUMN_OF(line, at) (id % SIDE * 4 + (at))
#endif

// Neighbouring work items fetch along whichever axis has adjacent items.
#define FETCH_TILE(tile, type, from, first_line, lines, line_stride, term_stride) \
    for (int at = id; at < TILE * DEPTH; at += GROUP) { \
        int k = term_stride == 1 ? at % DEPTH : at / TILE, line = term_stride == 1 ? at / DEPTH : at % TILE; \
        long offset = (long)MIN(first_line + line, lines - 1) * line_stride + (long)MIN(first + k, depth - 1) * term_stride; \
        float term = LOAD_AS(type)(from + offset, 1, 1); \
        ((__local float *)tile[k])[line] = first + k < depth ? term : 0; \
    }

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void matmul_tiles(MATMUL_PARAMETERS) {
    __local float4 lefts[DEPTH][PITCH], rights[DEPTH][PITCH];
    uint tiles = (columns + TILE - 1) / TILE, blocks = (rows + TILE - 1) / TILE, item = get_group_id(0);
    int id = get_local_id(0), left = item % tiles * TILE, top = item / tiles % blocks * TILE;
    long starts[VIEWS];
    locate(positions, get_global_id(1), item / tiles / blocks, starts);
    out += starts[0], a += starts[1], b += starts[2];

    float4 sums[4];
    UNROLL for (int row = 0; row < 4; row++) sums[row] = 0;
    for (int first = 0; first < depth; first += DEPTH) {
        FETCH_TILE(lefts, A, a, top, rows, a_down, a_across)
        FETCH_TILE(rights, B, b, left, columns, b_across, b_down)
        barrier(CLK_LOCAL_MEM_FENCE);
#ifdef TENSOR_CORES
        UNROLL for (int k = 0; k < DEPTH; k += 8) {
            int upper = ROW_OF(0, 0), lower = upper + 8;
            uint4 terms = (uint4)(TERM(lefts, k, upper), TERM(lefts, k, lower), TERM(lefts, k + 4, upper), TERM(lefts, k + 4, lower));
            UNROLL for (int line = 0; line < 4; line++) {
                int column = id / 32 % 2 * 32 + line * 8 + id % 32 / 4;
                uint2 factors = (uint2)(TERM(rights, k, column), TERM(rights, k + 4, column));
                sums[line] = ADD_PRODUCT(terms, factors, sums[line]);
            }
        }
#else
        UNROLL for (int k = 0; k < DEPTH; k++) {
            float4 terms = lefts[k][id / SIDE], factors = rights[k][id % SIDE];
            sums[0] += terms.x * factors, sums[1] += terms.y * factors;
            sums[2] += terms.z * factors, sums[3] += terms.w * factors;
        }
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLL for (int line = 0; line < 4; line++) {
        float made[4] = {sums[line].x, sums[line].y, sums[line].z, sums[line].w};
        UNROLL for (int at = 0; at < 4; at++) {
            long row = top + ROW_OF(line, at), column = left + COLUMN_OF(line, at);
            if (row < rows && column < columns) STORE_AS(OUT)(made[at], out + row * out_down + column * out_across, 1, 1);
        }
    }
}
