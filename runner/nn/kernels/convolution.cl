// What the convolution kernels share. Most are matrix products, with a row for each pixel of a batch's output.

typedef struct {
    int pitch, offset, item_stride, row_stride, column_stride, items, height, width;  // Of the input.
    int out_height, out_width, channels, kernel_height, kernel_width, groups, columns;
    int stride_y, stride_x, dilation_y, dilation_x, top, left;
    int zero;  // The value of the padding.
    int pixel_stride;  // Of the input, if it has one.
} Geometry;

// The table goes on with a pixel stride and an offset for the output, and for each of the epilogue's inputs. Those that
// do not fill their buffers use them.
#define PLACES ((__global const int *)(geometry + 1))
#define PLACE(number) (pixel * PLACES[2 * number] + PLACES[2 * number + 1] + channel)

typedef float scalar;  // One number for every channel.
INLINE value load_scalar(__global const scalar *from, int step, int lanes) { return (value)*from; }

#ifdef CPU  // This keeps the epilogue's numbers in registers from one store to the next.
#define EXTRA_PARAMETER(name, type, index) , __global const type *restrict name
#else
#define EXTRA_PARAMETER(name, type, index) , __global const type *name
#endif
#define EXTRA_PASSED(name, type, index) , name
#define EXTRA_LOADED(name, type, index) , load_##type(name + index, 1, lanes)
#define CONVOLUTION_PARAMETERS \
    __global const Geometry *geometry, __global const IN *x, __global OUT *out \
    EXTRAS(EXTRA_PARAMETER) INPUT_EXTRAS(EXTRA_PARAMETER), int frames
#define CONVOLUTION_PASSED geometry, x, out EXTRAS(EXTRA_PASSED) INPUT_EXTRAS(EXTRA_PASSED), frames
#define CHANNEL_OF_IMAGE (image * g.channels + channel)  // The index in a prologue's input that differs between images.

// Needs `pixel`, `channel`, `lanes`, and `at`, which is their index in a tensor without gaps.
#define FINISH(sum) STORE_AS(OUT)(mapped(sum EXTRAS(EXTRA_LOADED)), out + OUT_INDEX, 1, lanes)

// The first tap of a row, which may lie in the padding.
typedef struct { long offset; int y, x; } Corner;

INLINE long image_of(const Geometry *g, long row) {
    uint pixels = g->out_height * g->out_width;
    return row >> 32 ? row / pixels : (uint)row / pixels;
}

INLINE Corner corner_of(const Geometry *g, long row) {
    long image = image_of(g, row), frame = g->items == 1 ? image : image / g->items;
    uint pixel = row - image * (g->out_height * g->out_width);
    int y = pixel / g->out_width * g->stride_y - g->top, x = pixel % g->out_width * g->stride_x - g->left;
    long start = frame * g->pitch + g->offset + (image - frame * g->items) * g->item_stride;
    Corner corner = {start + (long)y * g->row_stride + (long)x * g->column_stride, y, x};
    return corner;
}

// A tap is its offset in the input, and its distance down and across from the corner.
INLINE bool is_inside(const Geometry *g, Corner corner, int4 tap) {
    return (uint)(corner.y + tap.y) < g->height && (uint)(corner.x + tap.z) < g->width;
}

#define FETCH(pointer) __builtin_prefetch((const void *)(ulong)(pointer))  // On a CPU.
