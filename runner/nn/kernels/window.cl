// Combines the taps along two axes. An index of -1 stands for the fill.

COMPUTE {
    value filled = LOAD(fill, 0), total = ZERO;
    for (int i = 0; i < height; i++) {
        for (int j = 0; j < width; j++) {
            value met = (first[i] | second[j]) < 0 ? filled : LOAD(x, first[i] * first_stride + second[j] * second_stride);
#ifdef COMBINE
            total = i + j ? COMBINE(total, met) : met;
#else
            total += met * (first_weights[i] * second_weights[j]);
#endif
        }
    }
    return total;
}
