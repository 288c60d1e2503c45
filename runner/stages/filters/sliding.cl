// What both schedules of a sliding window share.

// The pixels of a window that lie on each side of the pixel that it makes.
#define LEFT (WINDOW_WIDTH / 2)
#define RIGHT ((WINDOW_WIDTH - 1) / 2)
#define ABOVE (WINDOW_HEIGHT / 2)

#define PLANES __global const IN_T *in, int in_pitch, int in_offset, \
               __global OUT_T *out, int out_pitch, int out_offset, \
               __global const int *table, int width, int height
#define LOCATE_PLANES \
    in += get_global_id(2) * in_pitch + in_offset; \
    out += get_global_id(2) * out_pitch + out_offset;

// Returns the row or column that stands in for `at`, which may be outside the plane.
INLINE int inside(int at, int length) {
#ifdef BORDER_REFLECT
    if ((uint)at < (uint)length) return at;
    int period = MAX(2 * length - 2, 1), place = MAX(at, -at) % period;
    return MIN(place, period - place);
#else
    return MAX(MIN(at, length - 1), 0);
#endif
}

#ifdef BORDER_ZERO
#define IS_ZERO(at, length) ((uint)(at) >= (uint)(length))
#else
#define IS_ZERO(at, length) false
#endif
