// Interpolates x at a computed point, with TAPS samples along each of RANK axes. Axis 0 is the last of the tensor.

#define FARTHEST 1073741824.0f  // Beyond any axis, and within an int.
#define TAPS_ALONG(axis) (axis < RANK ? TAPS : 1)

// The sample that stands at `at`, or -1 for a zero.
INLINE int index_at(int at, int length) {
#ifdef EDGE
    return MAX(MIN(at, length - 1), 0);
#elif defined REPEATS_EDGE
    int period = MAX(2 * (length - 1 + REPEATS_EDGE), 1), within = (at % period + period) % period;
    return MIN(within, period - REPEATS_EDGE - within);
#else
    return (uint)at < (uint)length ? at : -1;
#endif
}

// A distance of NaN gives a weight of NaN.
INLINE float weight_at(float distance) {
#if TAPS == 4
    if (distance <= 1) return (1.25f * distance - 2.25f) * distance * distance + 1;
    return -0.75f * (distance - 1) * (distance - 2) * (distance - 2);
#else
    return 1 - distance * (TAPS - 1);
#endif
}

COMPUTE {
    int lengths[3] = {length0, length1, length2}, indices[3][TAPS] = {{0}};
    float weights[3][TAPS] = {{1}, {1}, {1}};
    UNROLL for (int axis = 0; axis < RANK; axis++) {
        float position = point[axis * point_stride];
        position = position < -FARTHEST ? -FARTHEST : position > FARTHEST ? FARTHEST : position;
        float whole = TAPS == 1 ? rint(position) : floor(position);
        int base = whole == whole ? (int)whole : 0;
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            int step = tap - (TAPS == 4);
            indices[axis][tap] = index_at(base + step, lengths[axis]);
            weights[axis][tap] = weight_at(fabs(position - whole - step));
        }
    }
    value total = ZERO;
    for (int k = 0; k < TAPS_ALONG(2); k++) {
        for (int j = 0; j < TAPS_ALONG(1); j++) {
            for (int i = 0; i < TAPS; i++) {
                int across = indices[0][i], down = indices[1][j], deep = indices[2][k];
                value met = (across | down | deep) < 0 ? ZERO : LOAD(x, across * stride0 + down * stride1 + deep * stride2);
                total += met * (weights[0][i] * weights[1][j] * weights[2][k]);
            }
        }
    }
    return total;
}
