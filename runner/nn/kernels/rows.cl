// A RowMap. THREADS work items share a row, and each holds PARTS vectors of it. The generator defines STEPS.

#define ADDED(a, b) ((a) + (b))
#ifdef CPU
#define ACROSS_THREADS(x, combine)
#define EACH_PART _Pragma("unroll 1") for (int part = 0; part < PARTS; part++)
#else
#define EACH_PART UNROLL for (int part = 0; part < PARTS; part++)
#ifdef PTX
#define ACROSS_THREADS(x, combine) \
    UNROLL for (int distance = THREADS / 2; distance; distance /= 2) { \
        float other = of_other_lane(x, distance); \
        x = combine(x, other); \
    }
#else
#define ACROSS_THREADS(x, combine) { \
        __local float *shares = partial_results + get_local_id(0) / THREADS * THREADS; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        shares[thread] = x; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        x = shares[0]; \
        for (int other = 1; other < THREADS; other++) x = combine(x, shares[other]); \
    }
#endif
#endif

#define COLUMN ((part * THREADS + thread) * LANES)
#ifdef WHOLE_PARTS
#define LANES_LEFT LANES
#define WITHIN_ROW(x, neutral) (x)
#else
#define LANES_LEFT MIN(LANES, length - COLUMN)
#define WITHIN_ROW(x, neutral) (numbers.whole < (value)(float)LANES_LEFT ? (x) : (value)(neutral))
#endif

#define REDUCE(result, x, combine, neutral) { \
        Lanes total; \
        total.whole = (value)(neutral); \
        EACH_PART { \
            value met = WITHIN_ROW(x[part], neutral); \
            total.whole = combine(total.whole, met); \
        } \
        UNROLL for (int distance = LANES / 2; distance; distance /= 2) \
            UNROLL for (int lane = 0; lane < distance; lane++) \
                total.each[lane] = combine(total.each[lane], total.each[lane + distance]); \
        float all = total.each[0]; \
        ACROSS_THREADS(all, combine) \
        result = (value)all; \
    }
#define row_sum(result, x) REDUCE(result, x, ADDED, 0.0f)
#define row_mean(result, x) row_sum(result, x) result *= 1.0f / length;
#define row_max(result, x) REDUCE(result, x, LARGER, -INFINITY)
#define row_min(result, x) REDUCE(result, x, SMALLER, INFINITY)

// `step` is the distance between an operand's items in a row: 1, or an element of `steps`.
#define LOAD_PART(type, number, step) load_##type(operand##number + starts[number] + COLUMN * (long)step, step, LANES_LEFT)
#define LOAD_ONE(type, number) load_##type(operand##number + starts[number], 0, LANES)
#define STORE_PART(x, step) if (is_inside) STORE_AS(OUT)(x, out + starts[0] + COLUMN * (long)step, step, LANES_LEFT)

#define PARAMETER(number, type) , __global const type *operand##number
#define PASSED(number, type) , operand##number
#define ROWS_PARAMETERS \
    __global const int *positions, __global const int *steps, int rows, int length, __global OUT *out OPERANDS(PARAMETER)

#define MAP_ROW(row) { \
        long starts[VIEWS]; \
        Lanes numbers; \
        UNROLL for (int lane = 0; lane < LANES; lane++) numbers.each[lane] = lane; \
        bool is_inside = row < rows; \
        locate(positions, frame, MIN(row, rows - 1), starts); \
        STEPS \
    }

#ifdef CPU
WORKER void map_some(int first, long frame, int count, ROWS_PARAMETERS) {
    const int thread = 0;
    for (int row = first; row < MIN(first + count, rows); row++) MAP_ROW(row)
}

__kernel void map_rows(int count, ROWS_PARAMETERS) {
    map_some(get_global_id(0) * count, get_global_id(1), count, positions, steps, rows, length, out OPERANDS(PASSED));
}
#else
__kernel void map_rows(ROWS_PARAMETERS) {
    __local float partial_results[GROUP];
    int thread = get_local_id(0) % THREADS, row = get_global_id(0) / THREADS;
    long frame = get_global_id(1);
    MAP_ROW(row)
}
#endif
