// The arguments of a fused kernel, and the macro that points them at one frame of the batch.
// `geometry` holds every size, and the tables that depend on sizes.

#define FRAME __global const IN_T *restrict in, __global OUT_T *restrict out, __global const int *restrict geometry
#define BATCH __global const IN_T *in, __global OUT_T *out, __global const int *geometry, \
              int in_pitch, int out_pitch, int any_size

// In a batch of mixed sizes each frame brings its own geometry: see compute/ragged.py.
#define LOCATE_FRAME(frame) \
    out += (size_t)(frame) * out_pitch; \
    if (any_size) { \
        __global const int *words = (__global const int *)in; \
        geometry = words + (size_t)words[2 * (frame)] * (RAGGED_UNIT / 4); \
        in += (size_t)words[2 * (frame) + 1] * (RAGGED_UNIT / sizeof(IN_T)); \
    } else { \
        in += (size_t)(frame) * in_pitch; \
    }
