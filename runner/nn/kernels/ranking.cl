// Finds the positions of the best `wanted` values of each row, in order.
//
// A row is cut into runs of `span` values, and a run's list holds its best MIN(wanted, span) positions. `rank_runs`
// makes the first lists, and `merge_runs` joins them in pairs until one is left.

typedef struct {
    __global const IN *x;
    int stride;
    long flip;  // All ones if the smallest value is the best.
} row_values;

// Floats are compared by their bits, which gives NaN a place, and keeps denormals apart on every device.
INLINE long key_at(row_values row, int at) {
    value x = LOAD_AS(IN)(row.x + at * row.stride, 1, 1);
#ifdef INTEGRAL
    return x ^ row.flip;
#else
    int size = as_int(x) & 0x7fffffff;
    return (size > 0x7f800000 ? 0x7fffffff : as_int(x) < 0 ? -size : size) ^ row.flip;
#endif
}

INLINE bool precedes(row_values row, int a, int b) {
    long first = key_at(row, a), second = key_at(row, b);
    return first > second || (first == second && a < b);
}

// Puts `position` at `place` in a heap whose root is its worst entry, and moves it down to where it belongs.
INLINE void sift(row_values row, __global int *heap, int size, int place, int position) {
    for (int child = 2 * place + 1; child < size; place = child, child = 2 * place + 1) {
        child += child + 1 < size && precedes(row, heap[child], heap[child + 1]);
        if (precedes(row, heap[child], position)) break;
        heap[place] = heap[child];
    }
    heap[place] = position;
}

#define ROW_PARAMETERS \
    __global const IN *x, int pitch, int offset, int row_stride, int stride, int is_smallest, \
    int rows, int length, int wanted, int span
#define ROW(number) {x + frame * pitch + offset + (number) * row_stride, stride, -(long)is_smallest}

__kernel void rank_runs(ROW_PARAMETERS, __global int *lists) {
    long frame = get_global_id(1);
    int item = get_global_id(0), runs = (length + span - 1) / span;
    if (item >= rows * runs) return;
    row_values row = ROW(item / runs);
    __global int *heap = lists + (frame * rows * runs + item) * MIN(wanted, span);
    int start = item % runs * span, end = MIN(start + span, length), size = MIN(wanted, end - start);

    for (int place = size - 1; place >= 0; place--) sift(row, heap, size, place, start + place);
    long worst = key_at(row, heap[0]);
    for (int at = start + size; at < end; at++) {
        if (key_at(row, at) <= worst) continue;
        sift(row, heap, size, 0, at);
        worst = key_at(row, heap[0]);
    }
    while (--size) {
        int moved = heap[size];
        heap[size] = heap[0];
        sift(row, heap, size, 0, moved);
    }
}

// `span` is that of the runs that are read. Each work item finds one entry of a joined list, by bisection.
__kernel void merge_runs(ROW_PARAMETERS, __global int *joined, __global const int *lists) {
    long frame = get_global_id(1);
    int item = get_global_id(0), runs = (length + span - 1) / span, pairs = (runs + 1) / 2;
    int width = MIN(wanted, span), joined_width = MIN(wanted, 2 * span);
    if (item >= rows * pairs * joined_width) return;
    int place = item % joined_width, pair = item / joined_width % pairs, number = item / joined_width / pairs;
    int left = length - 2 * pair * span, a_size = MIN(width, left), b_size = MIN(width, MAX(left - span, 0));
    if (place >= a_size + b_size) return;
    row_values row = ROW(number);
    __global const int *a = lists + ((frame * rows + number) * runs + 2 * pair) * width, *b = a + width;

    // How many of the entries before this one come from `a`.
    int low = MAX(place - b_size, 0), high = MIN(place, a_size);
    while (low < high) {
        int middle = (low + high) / 2;
        if (precedes(row, a[middle], b[place - 1 - middle])) low = middle + 1;
        else high = middle;
    }
    bool is_from_a = low < a_size && (place - low >= b_size || precedes(row, a[low], b[place - low]));
    joined[frame * rows * pairs * joined_width + item] = is_from_a ? a[low] : b[place - low];
}
