// Sets `starts` to the offset of a position in each of VIEWS operands. The table has a column for lengths and one for
// each operand. Its rows are the number of axes and the pitches, then the offsets, then each axis, innermost first.
INLINE void locate(__global const int *table, long frame, uint position, long *starts) {
    UNROLL for (int at = 0; at < VIEWS; at++) starts[at] = frame * table[1 + at] + table[VIEWS + 2 + at];
    for (int axis = 0; axis < table[0]; axis++) {
        __global const int *row = table + (2 + axis) * (VIEWS + 1);
        int index = position % (uint)row[0];
        position /= (uint)row[0];
        UNROLL for (int at = 0; at < VIEWS; at++) starts[at] += index * row[1 + at];
    }
}
