// One work item a pixel. WIDTH and CHANNELS are defined from the frame.
__kernel void invert(__global const uchar *in, __global uchar *out, int peak) {
    int pixel = get_global_id(1) * WIDTH + get_global_id(0);
    for (int at = pixel * CHANNELS; at < (pixel + 1) * CHANNELS; at++) out[at] = peak - in[at];
}
