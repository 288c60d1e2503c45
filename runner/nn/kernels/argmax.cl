// The first of equals wins, in the direction of the walk, and a NaN beats any number.

COMPUTE {
    value best = LOAD(x, 0), found = ZERO;
    for (int at = 1; at < length; at++) {
        value met = LOAD(x, at * stride);
        found = (best == best) & ((met != met) | (met BEATS best)) ? (value)at : found;
        best = (best == best) & ((met != met) | (met BEATS best)) ? met : best;
    }
    return is_backwards ? (value)(length - 1) - found : found;
}
