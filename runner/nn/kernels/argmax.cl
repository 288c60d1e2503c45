// The body of loop.cl for argmax and argmin. A tie goes to the element visited first, and a NaN beats any number.

COMPUTE {
    value best = LOAD(x, 0), found = ZERO;
    for (int at = 1; at < length; at++) {
        value met = LOAD(x, at * stride);
        found = (best == best) & ((met != met) | (met BEATS best)) ? (value)at : found;
        best = (best == best) & ((met != met) | (met BEATS best)) ? met : best;
    }
    return is_backwards ? (value)(length - 1) - found : found;
}
