// Non-maximum suppression, with a work group for each class of each item.
//
// Each work item has a list of the boxes that are still waiting. In each round it drops those that the last kept box
// covers, and the group then keeps the best of the rest.

// The reference rounds each product, and a box at the threshold must go the same way here.
#pragma OPENCL FP_CONTRACT OFF

INLINE float area_of(float4 box) { return (box.z - box.x) * (box.w - box.y); }

INLINE bool covers(float4 a, float4 b, float most_overlap) {
    float2 sides = fmax(fmin(a.hi, b.hi) - fmax(a.lo, b.lo), 0.0f);
    float shared = sides.x * sides.y;
    return shared > 0 && shared > most_overlap * (area_of(a) + area_of(b) - shared);
}

// Whether box `a` is kept before box `b`. Either may be -1, for none.
INLINE bool is_better(int a, float a_score, int b, float b_score) {
    return a >= 0 && (b < 0 || a_score > b_score || (a_score == b_score && a < b));
}

__kernel void suppress(
    __global const float *corners, int corners_pitch, __global const float *scores, int scores_pitch,
    __global const float *overlap, int overlap_pitch, int classes, int boxes, int most_kept, int room,
    __global int *lists, __global int *kept
) {
    __local int bests[MAX_GROUP];
    __local float best_scores[MAX_GROUP];
    long frame = get_global_id(1);
    int row = get_group_id(0), lane = get_local_id(0), lanes = get_local_size(0);
    corners += frame * corners_pitch + row / classes * boxes * 4;
    scores += frame * scores_pitch + row * boxes;
    kept += (frame * get_num_groups(0) + row) * room;
    __global int *waiting = lists + (frame * get_num_groups(0) + row) * boxes + lane;
    float most_overlap = overlap[frame * overlap_pitch];

    int count = 0, made = 0, last = -1;
    for (int box = lane; box < boxes; box += lanes) {
        if (scores[box] == scores[box]) waiting[count++ * lanes] = box;
    }
    do {
        int best = -1, left = 0;
        float best_score = 0;
        float4 last_corners = vload4(MAX(last, 0), corners);
        for (int at = 0; at < count; at++) {
            int box = waiting[at * lanes];
            if (last >= 0 && (box == last || covers(last_corners, vload4(box, corners), most_overlap))) continue;
            waiting[left++ * lanes] = box;
            if (is_better(box, scores[box], best, best_score)) best = box, best_score = scores[box];
        }
        count = left;
        bests[lane] = best;
        best_scores[lane] = best_score;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int apart = lanes / 2; apart; apart /= 2) {
            if (lane < apart && is_better(bests[lane + apart], best_scores[lane + apart], bests[lane], best_scores[lane])) {
                bests[lane] = bests[lane + apart];
                best_scores[lane] = best_scores[lane + apart];
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        last = bests[0];
        if (lane == 0) kept[made] = last;
        made++;
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (last >= 0 && made < most_kept);
    for (int at = made + lane; at < room; at += lanes) kept[at] = -1;
}
