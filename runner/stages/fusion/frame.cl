// The arguments of a fused kernel, and the macro that points them at one frame of the batch.
// `geometry` holds every size, and the tables that depend on sizes.
// The generator supplies EACH_SIDE, which visits the type and the name of each side input.

#define SIDE_OF_FRAME(type, name) , __global const type *restrict name
#define SIDE_OF_BATCH(type, name) , __global const type *name, int name##_pitch
#define SIDE_ARGUMENT(type, name) , name
#define LOCATE_SIDE(type, name) name += number * name##_pitch;

#define FRAME __global const IN_T *restrict in, __global OUT_T *restrict out, __global const int *restrict geometry \
              EACH_SIDE(SIDE_OF_FRAME)
#define THIS_FRAME in, out, geometry EACH_SIDE(SIDE_ARGUMENT)
#define BATCH __global const IN_T *in, __global OUT_T *out, __global const int *geometry, \
              int in_pitch, int out_pitch, int any_size EACH_SIDE(SIDE_OF_BATCH)

// In a batch of mixed sizes each frame brings its own geometry: see compute/ragged.py.
#define LOCATE_FRAME(frame) \
    size_t number = frame; \
    out += number * out_pitch; \
    EACH_SIDE(LOCATE_SIDE) \
    if (any_size) { \
        __global const int *words = (__global const int *)in; \
        geometry = words + (size_t)words[2 * number] * (RAGGED_UNIT / 4); \
        in += (size_t)words[2 * number + 1] * (RAGGED_UNIT / sizeof(IN_T)); \
    } else { \
        in += number * in_pitch; \
    }
