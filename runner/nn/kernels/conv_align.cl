// Copies an input of any layout to one with channels last, in which each group's are padded to whole pieces.

__kernel void align_input(
    __global const IN *x, __global OUT *out, int pitch, int offset, int item_stride, int channel_stride, int row_stride,
    int column_stride, int items, int height, int width, int groups, int channels
) {
    uint pieces = (channels + LANES - 1) / LANES, id = get_global_id(0), count = items * height * width * groups * pieces;
    if (id >= count) return;
    uint pixel = id / (groups * pieces), row = pixel / width, first = id % pieces * LANES;
    x += get_global_id(1) * pitch + offset + (int)(row / height) * item_stride + (int)(row % height) * row_stride;
    x += (int)(pixel % width) * column_stride + (int)(id / pieces % groups * channels + first) * channel_stride;
    value piece = LOAD_AS(IN)(x, channel_stride, MIN(LANES, channels - first));
    STORE_AS(OUT)(piece, out + (get_global_id(1) * count + id) * LANES, 1, LANES);
}
