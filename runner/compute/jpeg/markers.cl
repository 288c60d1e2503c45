// Copies each file's scan without its markers and without the zero that follows each 0xFF, and notes where each restart
// interval ends. A work item takes 16 bytes, and a work group's bytes are a chunk.

#define END_OF_IMAGE 0xD9
#define FIRST_RESTART 0xD0

// Sixteen bytes of a file, with a bit in each mask for each of them.
typedef struct {
    uint bytes[18];  // With the one before and the one after.
    uint data, restarts, other_markers;
} Bytes;

// As a call, it would move `own` from registers to memory.
INLINE __attribute__((always_inline))
void classify(Bytes *own, __global const uchar *content, __global const File *file, int at) {
    own->data = own->restarts = own->other_markers = 0;
    if (at + 16 <= file->scan || at >= file->size) return;
    content += file->start + at;  // Files have padding between them, and after the last.
    uint4 words = *(__global const uint4 *)content;
    uint word[4] = {words.x, words.y, words.z, words.w};
    own->bytes[0] = content[-1];
    own->bytes[17] = content[16];
    UNROLL for (int i = 0; i < 16; i++) own->bytes[i + 1] = word[i / 4] >> i % 4 * 8 & 255;
    UNROLL for (int i = 0; i < 16; i++) {
        uint is_in_scan = at + i >= file->scan && at + i + 1 < file->size, next = own->bytes[i + 2];
        uint is_marker = own->bytes[i + 1] == 0xFF && next, is_restart = (next & 0xF8) == FIRST_RESTART;
        own->data |= (uint)(is_in_scan && !is_marker && own->bytes[i] != 0xFF) << i;
        own->restarts |= (uint)(is_in_scan && is_marker && is_restart) << i;
        own->other_markers |= (uint)(is_in_scan && is_marker && !is_restart) << i;
    }
}

// Counts the data bytes and the restart markers in each chunk, and finds the first other marker, which ends the scan.
KERNEL count_bytes(FILES, __global const uchar *restrict content, __global uint4 *chunk_sums) {
    __local uint4 shared[GROUP];
    LOCATE(first_chunk)
    int at = (part * GROUP + get_local_id(0)) * 16;
    Bytes own;
    classify(&own, content, file, at);
    if (own.other_markers) {
        int first = at + 31 - clz(own.other_markers & -own.other_markers);
        atomic_max(&found[number].tail, file->size - first);
    }
    uint4 counts = (uint4)(popcount(own.data), popcount(own.restarts), 0, 0);
    counts += sum_before(counts, shared);
    if (get_local_id(0) == GROUP - 1) chunk_sums[get_group_id(0)] = counts;
}

// A work group for each file.
KERNEL place_chunks(FILES, __global uint4 *chunk_sums) {
    __local uint4 shared[GROUP];
    __global const File *file = files + get_group_id(0);
    accumulate(chunk_sums + file->first_chunk, (file->size + GROUP * 16 - 1) / (GROUP * 16), shared);
}

// The copy has its bytes reversed within each word, so that a word's first bit is its highest.
KERNEL remove_markers(FILES, __global const uchar *restrict content, __global const uint4 *restrict chunk_sums,
                      __global uchar *restrict scans, __global int *restrict interval_ends) {
    __local uint4 shared[GROUP];
    LOCATE(first_chunk)
    int at = (part * GROUP + get_local_id(0)) * 16, end = file->size - found[number].tail;
    Bytes own;
    classify(&own, content, file, at);
    uint4 before = sum_before((uint4)(popcount(own.data), popcount(own.restarts), 0, 0), shared);
    before += chunk_sums[get_group_id(0)];
    int to = before.x, interval = before.y, last = file->intervals - 1;
    scans += file->start;
    interval_ends += file->first_interval;
    UNROLL for (int i = 0; i < 16; i++) {
        if (at + i > end) continue;
        if (own.data >> i & 1) {
            scans[to++ ^ 3] = own.bytes[i + 1];
        } else if (own.restarts >> i & 1) {
            if (interval < last) interval_ends[interval] = to * 8;
            if (own.bytes[i + 2] != FIRST_RESTART + interval % 8) atomic_or(&found[number].irregular, BAD_MARKERS);
            interval++;
        } else if ((own.other_markers >> i & 1) && own.bytes[i + 2] == END_OF_IMAGE && interval == last) {
            interval_ends[last] = to * 8;
            found[number].positions = to * 8 + 1;
        }
    }
}
