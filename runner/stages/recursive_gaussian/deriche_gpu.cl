// The GPU schedule of recursive_gaussian: filters a plane down its columns and writes it transposed, so that
// two launches do both directions with coalesced reads.
//
// A work item has one column of samples. It goes up once, keeping the backward filter's state where tiles of
// TILE rows meet, and then down, finishing each tile in registers.

#define GROUP (PIXELS * CHANNELS)
#define LINE (TILE * CHANNELS)

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void filter_columns(__global const IN_T *restrict in, __global OUT_T *restrict out, __global State *restrict states,
                    __global const Filter *filters, int axis, int in_count, int in_offset, int out_count,
                    int out_offset, int width, int height) {
    __local float turned[PIXELS][LINE + CHANNELS];  // The padding spreads a row of samples over all banks.
    Filter k = filters[axis];
    size_t frame = get_global_id(1);
    int item = get_local_id(0), first_pixel = get_group_id(0) * PIXELS;
    int length = width * CHANNELS, tiles = (height + TILE - 1) / TILE, columns = get_global_size(0);
    in += frame * in_count + in_offset + MIN((int)get_global_id(0), length - 1);
    out += frame * out_count + out_offset;
    states += frame * tiles * columns + get_global_id(0);

    float x[TILE];
    State up = edge_state(in[(height - 1) * length], k);
    for (int tile = tiles - 1; tile > 0; tile--) {
        states[tile * columns] = up;
        int top = tile * TILE, rows = height - top;
        UNROLL for (int y = 0; y < TILE; y++) x[y] = in[MIN(top + y, height - 1) * length];
        UNROLL for (int y = TILE - 1; y >= 0; y--) if (y < rows) advance(&up, x[y], k);
    }

    State down = edge_state(in[0], k);
    __local float *mine = &turned[item / CHANNELS][item % CHANNELS];
    for (int tile = 0; tile < tiles; tile++) {
        if (tile) up = states[tile * columns];
        int top = tile * TILE, rows = height - top;
        float g[TILE];
        UNROLL for (int y = 0; y < TILE; y++) x[y] = in[MIN(top + y, height - 1) * length];
        UNROLL for (int y = TILE - 1; y >= 0; y--) g[y] = y < rows ? backward(&up, x[y], k) : 0.0f;
        UNROLL for (int y = 0; y < TILE; y++) mine[y * CHANNELS] = forward(&down, x[y], k) + g[y];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int turn = 0; turn < TILE; turn++) {
            int pixel = (turn * GROUP + item) / LINE, at = (turn * GROUP + item) % LINE;
            if (first_pixel + pixel < width && at < rows * CHANNELS)
                out[((first_pixel + pixel) * height + top) * CHANNELS + at] = QUANTIZE(turned[pixel][at]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
