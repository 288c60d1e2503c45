// The lookup of `lut3d`.

// Sets `colour` to the weighted sum of four colours of a table, which begin at the floats `at`.
INLINE void N(mix_corners)(__global const int *table, const N(int) *at, const N(float) *weights, N(float) *colour) {
    __global const float *entries = (__global const float *)table;
#if LANES == 1
    UNROLL for (int c = 0; c < 3; c++)
        colour[c] = weights[0] * entries[at[0] + c] + weights[1] * entries[at[1] + c]
                  + weights[2] * entries[at[2] + c] + weights[3] * entries[at[3] + c];
#else
    // One load fetches a corner's three floats and a spare one, which is three times fewer loads than gathers need.
    typedef VECTOR(float, 4) entry UNALIGNED;
    typedef VECTOR(float, 4 * LANES) entries_of_lanes;
    union { entry pixels[LANES]; entries_of_lanes all; } mixed;
    _Pragma("nounroll") for (int lane = 0; lane < LANES; lane++) {
#define OF_LANE(type, vector) ((const type *)&vector)[lane]
#define CORNER(n) (OF_LANE(float, weights[n]) * *(__global const entry *)(entries + OF_LANE(uint, at[n])))
        mixed.pixels[lane] = CORNER(0) + CORNER(1) + CORNER(2) + CORNER(3);
    }
#define FOUR(c) c, c + 4, c + 8, c + 12
#define CHANNEL(c) __builtin_shufflevector(mixed.all, mixed.all, FOUR(c), FOUR(c + 16), FOUR(c + 32), FOUR(c + 48))
    colour[0] = CHANNEL(0), colour[1] = CHANNEL(1), colour[2] = CHANNEL(2);
#endif
}

// Splits a position on an axis of `side` points into the point before it, which is never the last, and the rest.
INLINE N(int) N(point_before)(N(float) position, int side, N(float) *rest) {
    position = MAX(position, (N(float))0.0f);
    position = MIN(position, (N(float))(float)(side - 1));
#if LANES == 1
    int point = (int)position;
#else
    N(int) point = CAST(position, N(int));
#endif
    point = MIN(point, (N(int))(side - 2));
    *rest = position - N(to_float)(point);
    return point;
}

// Interpolates among the four corners of the tetrahedron that holds the position `colour`, and stores the result there.
INLINE void N(tetrahedral)(__global const int *table, int side, N(float) *colour) {
    N(float) r, g, b;
    N(int) red = 3, green = 3 * side, blue = 3 * side * side;
    N(int) first = N(point_before)(colour[0], side, &r) * red + N(point_before)(colour[1], side, &g) * green
                 + N(point_before)(colour[2], side, &b) * blue;
    N(float) upper = MAX(r, g), lower = MIN(r, g), most = MAX(upper, b), least = MIN(lower, b), middle = MIN(upper, b);
    middle = MAX(middle, lower);
    // The path goes along the axis with the largest rest first, and along that with the smallest last.
    N(int) last = first + red + green + blue;
    N(int) at[4] = {first, first + (r == most ? red : g == most ? green : blue),
                    last - (b == least ? blue : g == least ? green : red), last};
    N(float) weights[4] = {1.0f - most, most - middle, middle - least, least};
    N(mix_corners)(table, at, weights, colour);
}
