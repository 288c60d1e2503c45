// A small product of one row a frame, on a GPU. THREADS work items share the terms of each sum.

__kernel void conv_one_row(__global const float *weights, __global const float *bias, CONVOLUTION_PARAMETERS) {
    __local float shares[GROUP];
    const Geometry g = *geometry;
    const int lanes = 1;
    int id = get_local_id(0), thread = id % THREADS, channel = MIN((int)get_global_id(0) / THREADS, g.columns - 1);
    long pixel = get_global_id(1), at = pixel * g.columns + channel;
    x += pixel * g.pitch + g.offset, weights += channel * g.channels;
    float sum = 0;
    _Pragma("unroll 12") for (int term = thread; term < g.channels; term += THREADS)
        sum += LOAD_AS(IN)(x + term, 1, 1) * weights[term];
    shares[id] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread || get_global_id(0) / THREADS >= g.columns) return;
    UNROLL for (int other = 1; other < THREADS; other++) sum += shares[id + other];
    FINISH(sum + bias[channel]);
}
