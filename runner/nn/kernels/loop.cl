// Visits every item of an output, with each operand's pointer moved along by its own strides.
// A file that follows this one defines COMPUTE, which gives the value for one position.
//
// `geometry` has a column for lengths, one for the output and one for each operand. Its rows are:
// the rank and the pitches; the columns that a work item takes and the offsets; then each axis, innermost first.

#define COUNTED(name, type) +1
#define WIDTH (2 OPERANDS(COUNTED))
#define PARAMETER(name, type) , __global const type *name
#define STEPPED_PARAMETER(name, type) , __global const type *name, int name##_step
#define NUMBER_PARAMETER(name) , int name
#define PASSED(name, type) , name
#define NUMBER_PASSED(name) , name
#define COLUMN(name, type) , name##_column
#define PLACED(name, type) , name + PLACE(name##_column), across[name##_column]
#define PLACE(column) (start[column] + row * down[column] + at * across[column])
#define LOADER(name, type) \
    INLINE value name##_load(__global const type *from, int step, int lanes) { return load_##type(from, step, lanes); }

enum { length_column, out_column OPERANDS(COLUMN) };
OPERANDS(LOADER)

#define LOAD(name, offset) name##_load(name + (offset), name##_step, lanes)
#define LOADED(name) , LOAD(name, 0)
#define MAPPED(first) mapped(first EXTRAS(LOADED))
#define COMPUTE INLINE value compute(int lanes OPERANDS(STEPPED_PARAMETER) NUMBERS(NUMBER_PARAMETER))
COMPUTE;

WORKER void visit(
    uint item, long frame, __global const int *geometry, int rows, __global OUT *out
    OPERANDS(PARAMETER) NUMBERS(NUMBER_PARAMETER)
) {
    int across[WIDTH], down[WIDTH];
    long start[WIDTH];
    UNROLL for (int column = 0; column < WIDTH; column++) {
        start[column] = frame * geometry[column] + geometry[WIDTH + column];
        across[column] = geometry[2 * WIDTH + column];
        down[column] = geometry[3 * WIDTH + column];
    }
#ifdef KNOWN_STEPS
    const int steps[] = {KNOWN_STEPS};
    UNROLL for (int column = 1; column < WIDTH; column++) across[column] = steps[column - 1];
#endif
#ifdef CPU
    int columns = geometry[WIDTH];
    uint parts_across = (across[0] + columns - 1) / columns, parts_down = (down[0] + rows - 1) / rows;
#else
    const int columns = LANES;
    rows = 1;
    uint parts_across = across[0] / LANES, parts_down = down[0];
#endif
    int left = item % parts_across * columns, top = item / parts_across % parts_down * rows;
    item = item / parts_across / parts_down;
    for (int axis = 2; axis < geometry[0]; axis++) {
        __global const int *outer = geometry + (2 + axis) * WIDTH;
        int index = item % (uint)outer[0];
        item /= (uint)outer[0];
        UNROLL for (int column = 1; column < WIDTH; column++) start[column] += index * outer[column];
    }
    if (item) return;  // The last work group is rounded up.

#ifdef CPU
    int right = MIN(left + columns, across[0]), bottom = MIN(top + rows, down[0]);
#else
    int right = left + LANES, bottom = top + 1;
#endif
    for (int row = top; row < bottom; row++) {
        for (int next = left; next < right; next += LANES) {
            // A last vector overlaps the one before it, as a part of one is slow.
            int at = MAX(MIN(next, right - LANES), left), lanes = MIN(LANES, right - left);
            value made = compute(lanes OPERANDS(PLACED) NUMBERS(NUMBER_PASSED));
            STORE_AS(OUT)(made, out + PLACE(out_column), across[out_column], lanes);
        }
    }
}

__kernel void KERNEL(
    __global const int *geometry, int rows, __global OUT *out OPERANDS(PARAMETER) NUMBERS(NUMBER_PARAMETER)
) {
    visit(get_global_id(0), get_global_id(1), geometry, rows, out OPERANDS(PASSED) NUMBERS(NUMBER_PASSED));
}
