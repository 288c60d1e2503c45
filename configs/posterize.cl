// Keeps `levels` shades of each colour, and alpha as it is.
__kernel void posterize(__global const uchar4 *in, __global uchar4 *out, int levels) {
    int at = get_global_id(1) * WIDTH + get_global_id(0);
    int4 shade = convert_int4(in[at]) * levels / 256 * 255 / (levels - 1);
    out[at] = (uchar4)(convert_uchar3(shade.xyz), in[at].w);
}
