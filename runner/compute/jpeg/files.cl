// What the decoder's kernels share. One launch serves all of a group's files, and each work group serves one file.
// The struct File is generated from the fields in header.py and layout.py. GROUP is the size of every work group.

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define FILES __global const File *restrict files, int count, __global Found *found
#define BOTH_FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// What the kernels learn of a file. It begins as zeros.
typedef struct {
    int irregular;  // The reasons, as bits, for which the host must decode the file.
    int tail;       // The bytes from the marker that ends the scan to the end of the file.
    int positions;  // One more than the bits of the scan without its markers, or 0 if those are not as expected.
    int is_linked;  // Whether every piece of the scan is known to begin in the right state.
} Found;

#define BAD_MARKERS 1
#define BAD_TABLE 2
#define NOT_SYNCHRONISED 4
#define BAD_CODES 8
#define OUT_OF_RANGE 16

// Declares `number` and `file`, to which this work group belongs, and `part`, its place among that file's work groups.
#define LOCATE(first) \
    int number = 0; \
    for (int after = count; after - number > 1;) { \
        int middle = (number + after) / 2; \
        if (files[middle].first <= (int)get_group_id(0)) number = middle; else after = middle; \
    } \
    __global const File *file = files + number; \
    int part = get_group_id(0) - file->first;

// Returns the component of the block at that place in an MCU.
INLINE int component_at(int place, int luma_blocks, int chroma_down) {
    return (place >= luma_blocks) + (place >= luma_blocks + chroma_down);
}

// Adds two neighbouring sets of sums. With RESTARTED in the later one's x, the earlier one's y, z and w do not count.
#define RESTARTED 0x80000000u
INLINE uint4 followed_by(uint4 earlier, uint4 later) {
    uint4 sums = later.x & RESTARTED ? later : earlier + later;
    sums.x = ((earlier.x + later.x) & ~RESTARTED) | ((earlier.x | later.x) & RESTARTED);
    return sums;
}

// Returns the sum of `own` over the earlier items of the work group. All items must call it.
INLINE uint4 sum_before(uint4 own, __local uint4 *shared) {
    int item = get_local_id(0);
    shared[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int distance = 1; distance < GROUP; distance *= 2) {
        uint4 earlier = item >= distance ? shared[item - distance] : (uint4)0;
        barrier(CLK_LOCAL_MEM_FENCE);
        shared[item] = followed_by(earlier, shared[item]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return item ? shared[item - 1] : (uint4)0;
}

// Replaces each of `length` sums with the total of those before it. All items of a work group must call it.
INLINE void accumulate(__global uint4 *sums, int length, __local uint4 *shared) {
    int each = (length + GROUP - 1) / GROUP, first = get_local_id(0) * each, end = min(first + each, length);
    uint4 total = 0;
    for (int at = first; at < end; at++) total = followed_by(total, sums[at]);
    total = sum_before(total, shared);
    for (int at = first; at < end; at++) {
        uint4 own = sums[at];
        sums[at] = total;
        total = followed_by(total, own);
    }
}
