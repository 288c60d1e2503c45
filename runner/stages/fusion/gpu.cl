// The GPU schedule of a fused kernel: a work item makes a few cells of one column of each grid.
// The generator supplies PARAMETERS, and a `cell` function for each grid of output cells.

#define CELLS_OF_GRID(grid, columns, rows, shift_y) \
    if (x < columns) \
        for (int y = band * (BAND >> shift_y); y < MIN((band + 1) * (BAND >> shift_y), rows); y++) \
            cell_##grid(THIS_FRAME, x, y);

__kernel void fused(BATCH) {
    LOCATE_FRAME(get_global_id(2))
    PARAMETERS(geometry)
    int x = get_global_id(0), band = get_global_id(1);
    EACH_GRID(CELLS_OF_GRID)
}
