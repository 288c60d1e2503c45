// Reads x at a computed position. A position outside the axis gives zero.

COMPUTE { return (uint)*position < (uint)length ? LOAD(x, *position * stride) : ZERO; }
