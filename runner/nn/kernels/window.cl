// Combines the taps along two axes. An index of -1 stands for the fill.

COMPUTE {
    value filled = LOAD(fill, 0), total = ZERO;
#ifdef SIDES  // With no loop and no branch, all of a small window's loads are in flight together.
    const int sides[] = {SIDES};
    UNROLL for (int i = 0; i < sides[0]; i++) {
        UNROLL for (int j = 0; j < sides[1]; j++) {
            value met = LOAD(x, MAX(first[i], 0) * first_stride + MAX(second[j], 0) * second_stride);
            met = (first[i] | second[j]) < 0 ? filled : met;
#else
    for (int i = 0; i < height; i++) {
        for (int j = 0; j < width; j++) {
            value met = (first[i] | second[j]) < 0 ? filled : LOAD(x, first[i] * first_stride + second[j] * second_stride);
#endif
#ifdef COMBINE
            total = i + j ? COMBINE(total, met) : met;
#else
            total += met * (first_weights[i] * second_weights[j]);
#endif
        }
    }
    return total;
}
