// What both schedules of `measure` share. A band's totals are in the order of Totals in sums.py.

enum { LEVELS, SQUARES, LAPLACIANS, LAPLACIAN_SQUARES, DIFFERENCES, LEAST, MOST, TOTALS };

#define NO_TOTALS {0, 0, 0, 0, 0, 65535, 0}
#define FRAMES __global const SAMPLE *now, __global const SAMPLE *earlier, __global long *out, int width, int height

#define LOCATE_BAND(frame, band) \
    now += (size_t)(frame) * width * height; \
    earlier += (size_t)(frame) * width * height; \
    out += ((size_t)(frame) * ((height + BAND - 1) / BAND) + (band)) * TOTALS;

// The neighbours of a position. The border is reflected without repeating the edge, as OpenCV does by default.
INLINE int before(int at, int length) { return at > 0 ? at - 1 : MIN(1, length - 1); }
INLINE int after(int at, int length) { return at < length - 1 ? at + 1 : MAX(length - 2, 0); }

INLINE void add_pixel(
    long *totals, __global const SAMPLE *now, __global const SAMPLE *earlier, int width, int height, int x, int y
) {
    int row = y * width, level = now[row + x], change = level - earlier[row + x];
    int laplacian = now[row + before(x, width)] + now[row + after(x, width)] - 4 * level
        + now[before(y, height) * width + x] + now[after(y, height) * width + x];
    totals[LEVELS] += level;
    totals[SQUARES] += (long)level * level;
    totals[LAPLACIANS] += laplacian;
    totals[LAPLACIAN_SQUARES] += (long)laplacian * laplacian;
    totals[DIFFERENCES] += MAX(change, -change);
    totals[LEAST] = MIN(totals[LEAST], level);
    totals[MOST] = MAX(totals[MOST], level);
}
