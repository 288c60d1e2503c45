// Attention on the tensor cores, which never stores its scores. Each of a work group's warps takes 16 queries. Keys and
// values pass through local memory KEYS at a time, and the sums so far are scaled down whenever a row's largest score rises.

#define GROUP (32 * WARPS)
#define IN_A_CHUNK (16 / (int)sizeof(OUT))
#define CHUNKS (WIDTH / IN_A_CHUNK)  // Of 16 bytes, in a value.
#define KEY_CHUNKS (KEY_WIDTH / IN_A_CHUNK)
#define PITCH (CHUNKS + 1)  // This puts the chunks of eight rows in different banks.
#define KEY_PITCH (KEY_CHUNKS + 1)
#define STAGE_CHUNKS (KEYS * (KEY_PITCH + PITCH))

#ifdef HALF_OUT
#define STORE_PAIR(pair, to) *(__global uint *)(to) = to_halves(pair.x, pair.y)
#else
#define STORE_PAIR(pair, to) *(__global float2 *)(to) = pair
#endif

INLINE float4 exponentials(float4 x) { return (float4)(exp_of(x.x), exp_of(x.y), exp_of(x.z), exp_of(x.w)); }

#define COPY_ROWS(to, from, first, stride, chunks) UNROLL for (int turn = 0; turn < KEYS * chunks; turn += GROUP) { \
        int row = (turn + id) / chunks, chunk = (turn + id) % chunks; \
        long key = MIN((first) + row, count - 1); \
        if (row < KEYS) COPY_IF((first) + row < count, PLACE_OF(to + row * (chunks + 1) + chunk), from + key * stride + chunk * IN_A_CHUNK, 16); \
    }
#define STAGE_OF(first) (stages + (first) / KEYS % 2 * STAGE_CHUNKS)
#define FILL(first) if (first < count) { \
        COPY_ROWS(STAGE_OF(first), keys, first, key_stride, KEY_CHUNKS) \
        COPY_ROWS(STAGE_OF(first) + KEYS * KEY_PITCH, values, first, value_stride, CHUNKS) \
        END_COPY_GROUP(); \
    }

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void attention_tensor_cores(
    __global const int *positions, __global OUT *out, __global const OUT *queries,
    __global const OUT *keys, __global const OUT *values, __global const float *bias, float scale,
    int rows, int count, int out_stride, int query_stride, int key_stride, int value_stride, int bias_down, int bias_across
) {
    __local uint4 stages[2 * STAGE_CHUNKS];  // One is filled while the other is multiplied.
    uint id = get_local_id(0), lane = id % 32, blocks = (rows + 16 * WARPS - 1) / (16 * WARPS);
    int top = (get_group_id(0) % blocks * WARPS + id / 32) * 16;
    long starts[VIEWS];
    locate(positions, get_global_id(1), get_group_id(0) / blocks, starts);
    out += starts[0], queries += starts[1], keys += starts[2], values += starts[3], bias += starts[4];
    FILL(0)

    // A lane works on two rows, eight apart, which are the .xy and the .zw of each sum.
    int upper = MIN(top + (int)lane / 4, rows - 1), lower = MIN(top + (int)lane / 4 + 8, rows - 1);
    __global const uint *upper_query = (__global const uint *)(queries + (long)upper * query_stride) + lane % 4;
    __global const uint *lower_query = (__global const uint *)(queries + (long)lower * query_stride) + lane % 4;
    uint4 own[KEY_CHUNKS / 2];
    UNROLL for (int at = 0; at < KEY_CHUNKS / 2; at++)
        own[at] = (uint4)(upper_query[at * 8], lower_query[at * 8], upper_query[at * 8 + 4], lower_query[at * 8 + 4]);
    float4 sums[WIDTH / 8];
    UNROLL for (int at = 0; at < WIDTH / 8; at++) sums[at] = 0;
    float2 largest = -FLT_MAX, total = 0;

    _Pragma("unroll 1") for (int first = 0; first < count; first += KEYS) {
        AWAIT_COPIES_BUT(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        FILL(first + KEYS)
        if (top >= rows) continue;
        __local const uint4 *some_keys = STAGE_OF(first), *some_values = some_keys + KEYS * KEY_PITCH;

        float4 scores[KEYS / 8];
        UNROLL for (int band = 0; band < KEYS / 16; band++) {
            scores[2 * band] = scores[2 * band + 1] = 0;
            if (first + band * 16 >= count) continue;
            UNROLL for (int at = 0; at < KEY_CHUNKS / 2; at++) {
                uint4 met = load_rows(PLACE_OF(some_keys + (band * 16 + lane % 16) * KEY_PITCH + at * 2 + lane / 16));
                scores[2 * band] = JOINED(product_, OUT)(own[at], met.xz, scores[2 * band]);
                scores[2 * band + 1] = JOINED(product_, OUT)(own[at], met.yw, scores[2 * band + 1]);
            }
        }
        float2 before = largest;
        UNROLL for (int at = 0; at < KEYS / 8; at++) {
            int column = first + at * 8 + lane % 4 * 2;
            scores[at] *= scale;
#ifdef HAS_BIAS
            int even = MIN(column, count - 1) * bias_across, odd = MIN(column + 1, count - 1) * bias_across;
            __global const float *above = bias + upper * bias_down, *below = bias + lower * bias_down;
            scores[at] += (float4)(above[even], above[odd], below[even], below[odd]);
#endif
            if (first + KEYS > count) {
                if (column >= count) scores[at].xz = -INFINITY;
                if (column + 1 >= count) scores[at].yw = -INFINITY;
            }
            largest = fmax(largest, fmax(scores[at].xz, scores[at].yw));
        }
        UNROLL for (int distance = 1; distance < 4; distance *= 2)
            largest = fmax(largest, (float2)(of_other_lane(largest.x, distance), of_other_lane(largest.y, distance)));
        float2 fading = (float2)(exp_of(before.x - largest.x), exp_of(before.y - largest.y));
        total *= fading;
        UNROLL for (int at = 0; at < WIDTH / 8; at++) sums[at] *= fading.xxyy;

        UNROLL for (int band = 0; band < KEYS / 16; band++) {
            if (first + band * 16 >= count) continue;
            float4 left = exponentials(scores[2 * band] - largest.xxyy);
            float4 right = exponentials(scores[2 * band + 1] - largest.xxyy);
            total += left.xz + left.yw + right.xz + right.yw;
#ifdef HALF_OUT
            uint4 weights = (uint4)(
                to_halves(left.x, left.y), to_halves(left.z, left.w), to_halves(right.x, right.y), to_halves(right.z, right.w)
            );
            UNROLL for (int at = 0; at < WIDTH / 16; at++) {
                uint4 met = load_columns(PLACE_OF(some_values + (band * 16 + lane % 16) * PITCH + at * 2 + lane / 16));
                sums[2 * at] = product_half16bits(weights, met.xy, sums[2 * at]);
                sums[2 * at + 1] = product_half16bits(weights, met.zw, sums[2 * at + 1]);
            }
#else
            // A lane has the weights of keys 2t and 2t + 1, and passes them and their values as words t and t + 4.
            __local const uint *met = (__local const uint *)(some_values + (band * 16 + lane % 4 * 2) * PITCH) + lane / 4;
            UNROLL for (int at = 0; at < WIDTH / 8; at++, met += 8) {
                sums[at] = product_float(as_uint4(left.xzyw), (uint2)(met[0], met[4 * PITCH]), sums[at]);
                sums[at] = product_float(as_uint4(right.xzyw), (uint2)(met[32 * PITCH], met[36 * PITCH]), sums[at]);
            }
#endif
        }
    }

    UNROLL for (int distance = 1; distance < 4; distance *= 2)
        total += (float2)(of_other_lane(total.x, distance), of_other_lane(total.y, distance));
    float2 share = 1 / total;
    UNROLL for (int at = 0; at < WIDTH / 8; at++) {
        float4 made = sums[at] * share.xxyy;
#ifdef ZEROES_NANS
        made = total.xxyy > 0 ? made : 0;
#endif
        __global OUT *to = out + at * 8 + lane % 4 * 2;
        if (top + lane / 4 < rows) STORE_PAIR(made.xy, to + (long)upper * out_stride);
        if (top + lane / 4 + 8 < rows) STORE_PAIR(made.zw, to + (long)lower * out_stride);
    }
}
