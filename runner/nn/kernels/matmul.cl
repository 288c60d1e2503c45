COMPUTE {
    value total = ZERO;
    for (int at = 0; at < depth; at++) total += LOAD(a, at * a_stride) * LOAD(b, at * b_stride);
    return total;
}
