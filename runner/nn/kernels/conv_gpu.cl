// A work group takes BLOCK_ROWS pixels and COLUMNS output channels, DEPTH taps at a time through local memory.
// A work item sums ROWS x SPAN of them, in quads. Its columns lie ACROSS apart, so that neighbours store side by side.

#define COLUMNS (ACROSS * SPAN)
#define DOWN (GROUP / ACROSS)
#define ROWS (BLOCK_ROWS / DOWN)
#define ROWS_FETCHED (BLOCK_ROWS * DEPTH / 4 / GROUP)
#define WEIGHT_QUADS (COLUMNS * DEPTH / 4)
#define QUADS_FETCHED ((WEIGHT_QUADS + GROUP - 1) / GROUP)

INLINE float4 quad_float(__global const float *from) { return *(__global const float4 *)from; }
INLINE float4 quad_half16bits(__global const half16bits *from) { return vloada_half4(0, (__global const half *)from); }
INLINE float4 quad_uchar(__global const uchar *from) { return convert_float4(*(__global const uchar4 *)from); }
INLINE float4 quad_char(__global const char *from) { return convert_float4(*(__global const char4 *)from); }

INLINE float4 fetch(const Geometry *g, __global const IN *x, Corner corner, __global const int4 *taps) {
#ifdef ALIGNED
    int4 tap = *taps;
    return is_inside(g, corner, tap) ? JOINED(quad_, IN)(x + corner.offset + tap.x) : (float4)((float)g->zero);
#else
    float met[4];
    UNROLL for (int at = 0; at < 4; at++) {
        int4 tap = taps[at];
        met[at] = is_inside(g, corner, tap) ? LOAD_AS(IN)(x + corner.offset + tap.x, 1, 1) : g->zero;
    }
    return (float4)(met[0], met[1], met[2], met[3]);
#endif
}

#define SPREAD(quad, to, step) (to)[0] = quad.x, (to)[step] = quad.y, (to)[2 * (step)] = quad.z, (to)[3 * (step)] = quad.w

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void conv_tiles(
    __global const WEIGHT *weights, __global const float *bias, __global const int4 *taps, int depth,
    CONVOLUTION_PARAMETERS
) {
    __local float4 pixels[DEPTH][BLOCK_ROWS / 4 + 1], filters[WEIGHT_QUADS];
    const Geometry g = *geometry;
    const int lanes = 1;
    int id = get_local_id(0), across = id % ACROSS, down = id / ACROSS;
    uint block = get_group_id(0), tiles = (g.columns + COLUMNS - 1) / COLUMNS;
    int tile = block % tiles, group = block / tiles % g.groups;
    long first_row = (long)(block / tiles / g.groups) * BLOCK_ROWS;
    long rows = (long)frames * g.items * g.out_height * g.out_width;
    weights += (long)(group * tiles + tile) * depth * COLUMNS;
    x += group * g.channels;

    int own_tap = id % (DEPTH / 4) * 4, own_row = id / (DEPTH / 4);
    Corner corners[ROWS_FETCHED];
    long images[ROWS_FETCHED];
    UNROLL for (int at = 0; at < ROWS_FETCHED; at++) {
        long row = MIN(first_row + own_row + at * (BLOCK_ROWS / ROWS_FETCHED), rows - 1);
        corners[at] = corner_of(&g, row), images[at] = image_of(&g, row);
    }

    float sums[ROWS][SPAN];
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int column = 0; column < SPAN; column++) sums[row][column] = 0;

    // Each turn fetches the next taps into registers while it multiplies those that the turn before stored.
    for (int k = 0; k <= depth; k += DEPTH) {
        float4 next_pixels[ROWS_FETCHED], next_filters[QUADS_FETCHED];
        int fetched = MIN(k, depth - DEPTH);
        UNROLL for (int at = 0; at < ROWS_FETCHED; at++) next_pixels[at] = fetch(&g, x, corners[at], taps + fetched + own_tap);
        UNROLL for (int at = 0; at < QUADS_FETCHED; at++)
            next_filters[at] = JOINED(quad_, WEIGHT)(weights + fetched * COLUMNS + (id + at * GROUP) % WEIGHT_QUADS * 4);
        if (k) {
            UNROLL for (int tap = 0; tap < DEPTH; tap++) {
                float a[ROWS], b[SPAN];
                UNROLL for (int at = 0; at < ROWS / 4; at++) {
                    float4 quad = pixels[tap][at * DOWN + down];
                    SPREAD(quad, a + 4 * at, 1);
                }
                UNROLL for (int at = 0; at < SPAN / 4; at++) {
                    float4 quad = filters[(tap * (SPAN / 4) + at) * ACROSS + across];
                    SPREAD(quad, b + 4 * at, 1);
                }
                UNROLL for (int row = 0; row < ROWS; row++)
                    UNROLL for (int column = 0; column < SPAN; column++) sums[row][column] += a[row] * b[column];
            }
        }
#ifdef PROLOGUE
#define MAP_INPUT(element, number) { \
            int channel = fetched + own_tap + number; \
            next_pixels[at].element = mapped_input(next_pixels[at].element INPUT_EXTRAS(EXTRA_LOADED)); \
        }
        if (fetched + own_tap < g.channels) UNROLL for (int at = 0; at < ROWS_FETCHED; at++) {
            long image = images[at];
            MAP_INPUT(x, 0) MAP_INPUT(y, 1) MAP_INPUT(z, 2) MAP_INPUT(w, 3)
        }
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int at = 0; at < ROWS_FETCHED; at++)
            SPREAD(next_pixels[at], (__local float *)pixels[own_tap] + own_row + at * (BLOCK_ROWS / ROWS_FETCHED), BLOCK_ROWS + 4);
        UNROLL for (int at = 0; at < QUADS_FETCHED; at++)
            if (id + at * GROUP < WEIGHT_QUADS) filters[id + at * GROUP] = next_filters[at];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // A row's loads all come before its stores, so that they are in flight together.
    UNROLL for (int row = 0; row < ROWS; row++) {
        long pixel = first_row + (row / 4 * DOWN + down) * 4 + row % 4, start = pixel * g.groups * g.columns;
        if (pixel >= rows) continue;
        UNROLL for (int own = 0; own < SPAN; own++) {
            int channel = group * g.columns + MIN(tile * COLUMNS + own * ACROSS + across, g.columns - 1);
            long at = start + channel;
            sums[row][own] = mapped(sums[row][own] + bias[channel] EXTRAS(EXTRA_LOADED));
        }
        UNROLL for (int own = 0; own < SPAN; own++) {
            int column = tile * COLUMNS + own * ACROSS + across, channel = group * g.columns + column;
            long at = start + channel;
            if (column < g.columns) STORE_AS(OUT)(sums[row][own], out + OUT_INDEX, 1, lanes);
        }
    }
}
