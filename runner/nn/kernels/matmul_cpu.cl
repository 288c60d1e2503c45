// A product of two computed matrices, of any strides. A work item takes BLOCK_ROWS rows and two vectors of columns. It
// copies DEPTH rows of those columns into a panel, which register tiles of ROWS rows then multiply.

WORKER void multiply(long item, long frame, MATMUL_PARAMETERS) {
    int tiles = (columns + 2 * LANES - 1) / (2 * LANES), blocks = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    int left = item % tiles * 2 * LANES, top = item / tiles % blocks * BLOCK_ROWS, height = MIN(BLOCK_ROWS, rows - top);
    long starts[VIEWS];
    locate(positions, frame, item / tiles / blocks, starts);
    out += starts[0], a += starts[1], b += starts[2];

    value panel[DEPTH][2], sums[BLOCK_ROWS][2];
    for (int first = 0; first < depth; first += DEPTH) {
        int length = MIN(DEPTH, depth - first);
        __global const B *from = b + (long)first * b_down + (long)left * b_across;
        if (b_across == 1) {
            for (int k = 0; k < length; k++) UNROLL for (int v = 0; v < 2; v++)
                panel[k][v] = LOAD_AS(B)(from + (long)k * b_down + v * LANES, 1, MAX(MIN(LANES, columns - left - v * LANES), 0));
        } else {
            for (int column = 0; column < 2 * LANES; column++) {
                __global const B *own = from + (long)MIN(column, columns - 1 - left) * b_across;
                _Pragma("clang loop vectorize(disable)")
                for (int k = 0; k < length; k++) ((float *)panel[k])[column] = LOAD_AS(B)(own + (long)k * b_down, 0, LANES)[0];
            }
        }
        for (int band = 0; band < height; band += ROWS) {
            value tile[ROWS][2];
            long offsets[ROWS];
            UNROLL for (int row = 0; row < ROWS; row++) {
                offsets[row] = (long)MIN(top + band + row, rows - 1) * a_down;
                UNROLL for (int v = 0; v < 2; v++) tile[row][v] = first ? sums[band + row][v] : ZERO;
            }
            __global const A *terms = a + (long)first * a_across;
            _Pragma("unroll 1") for (int k = 0; k < length; k++, terms += a_across)
                UNROLL for (int row = 0; row < ROWS; row++) {
                    value term = LOAD_AS(A)(terms + offsets[row], 0, LANES);
                    UNROLL for (int v = 0; v < 2; v++) tile[row][v] += term * panel[k][v];
                }
            UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int v = 0; v < 2; v++) sums[band + row][v] = tile[row][v];
        }
    }
    for (int row = 0; row < height; row++)
        for (int v = 0, column = left; v < 2 && column < columns; v++, column += LANES) {
            long at = (long)(top + row) * out_down + (long)column * out_across;
            STORE_AS(OUT)(sums[row][v], out + at, out_across, MIN(LANES, columns - column));
        }
}

__kernel void matmul_tiles(MATMUL_PARAMETERS) {
    multiply(
        get_global_id(0), get_global_id(1), positions, out, a, b, rows, columns, depth, out_down, out_across, a_down,
        a_across, b_down, b_across
    );
}
