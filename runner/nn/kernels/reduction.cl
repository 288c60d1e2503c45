// Combines the whole of one axis or two. A sum is then multiplied by `weight`.

COMPUTE {
    value total = (value)NEUTRAL;
    for (int j = 0; j < width; j++) {
        _Pragma("unroll 7") for (int i = 0; i < height; i++) {
            value met = LOAD(x, i * first_stride + j * second_stride);
#ifdef COMBINE
            total = COMBINE(total, met);
#else
            total += met;
#endif
        }
    }
    return total * LOAD(weight, 0);
}
