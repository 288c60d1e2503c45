// Decodes the Huffman codes of a scan in parallel.
//
// The scan is cut into pieces of PIECE_BITS. Each is first decoded from a guess of the state in which it begins, and then
// again whenever the piece before it ends in another state. A decoder that starts wrongly soon synchronises with the
// right one, so a few rounds are enough. Once each piece begins as the one before it ends, the result is that of decoding
// in sequence. Only then are the coefficients written.

#define QUICK_BITS 10
#define NO_CODE 0x80

typedef struct {
    ushort quick[1 << QUICK_BITS];  // By a code's first bits: its symbol << 8 | its length, or 0 for a longer code.
    int limits[16];                 // For each length: the lowest 16 bits that begin with a longer code.
    int offsets[16];                // For each length: a symbol's index, less its code.
    uchar symbols[256];
} Codes;

typedef struct {
    Codes codes[4];        // Two for DC, and two for AC.
    uint steps[3][16];     // Each component's quantisation table, as bytes.
} Tables;

// The state between two pieces: the bits by which a code overhangs, the next coefficient, and the block within its MCU.
#define STATE(overhang, coefficient, place) ((overhang) | (coefficient) << 8 | (place) << 16)

// One file's part of each buffer.
typedef struct {
    __global const File *file;
    __global const uint *words;
    __global const int *interval_ends;
    __global uint2 *states;  // In which each piece begins and ends.
    __global uint4 *sums;    // For each piece: its blocks, and each component's DC differences since the last restart.
    int positions, pieces;
} Scan;

#define SCANS __global const Tables *restrict tables, __global const uint *restrict scans, \
              __global const int *restrict interval_ends, __global uint2 *states, __global uint4 *sums
#define THIS_SCAN {file, scans + file->start / 4, interval_ends + file->first_interval, \
                   states + file->first_window * GROUP, sums + file->first_window * GROUP, \
                   found[number].positions, (found[number].positions + PIECE_BITS - 1) / PIECE_BITS}

// Returns the entry, as in `quick`, for a code of at least `shortest` bits at the start of these 16.
INLINE uint search_code(__local const Codes *codes, int bits, int shortest) {
    int length = shortest;
    UNROLL for (int shorter = 1; shorter < 16; shorter++)
        if (shorter >= shortest) length += bits >= codes->limits[shorter - 1];
    if (bits >= codes->limits[15]) return NO_CODE | 16;
    return codes->symbols[(codes->offsets[length - 1] + (bits >> (16 - length))) & 255] << 8 | length;
}

INLINE void load_codes(__local Codes *codes, __global const Tables *tables) {
    for (int at = get_local_id(0); at < sizeof(Codes); at += GROUP)  // Four of them, in words of four bytes.
        ((__local uint *)codes)[at] = ((__global const uint *)tables)[at];
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Four work groups for each file, one for each Huffman table.
KERNEL build_tables(FILES, __global const uchar *restrict content, __global Tables *tables) {
    __local Codes codes;
    int number = get_group_id(0) / 4, which = get_group_id(0) % 4, item = get_local_id(0);
    __global const File *file = files + number;
    content += file->start;
    int position = which == 0 ? file->dc0 : which == 1 ? file->dc1 : which == 2 ? file->ac0 : file->ac1;
    int code = 0, symbols = 0, is_bad = 0;
    for (int length = 1; length <= 16; length++) {
        int codes_of_length = position ? content[position + length - 1] : 0;
        if (!item) codes.offsets[length - 1] = symbols - code;
        code += codes_of_length;
        symbols += codes_of_length;
        is_bad |= code >= 1 << length;  // No code may be all ones, which are the padding before a marker.
        if (!item) codes.limits[length - 1] = code << (16 - length);
        code *= 2;
    }
    for (int at = item; at < 256; at += GROUP) {
        codes.symbols[at] = at < symbols ? content[position + 16 + at] : 0;
        is_bad |= which < 2 && codes.symbols[at] > 15;
    }
    if (is_bad) atomic_or(&found[number].irregular, BAD_TABLE);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = item; at < 1 << QUICK_BITS; at += GROUP) {
        uint entry = search_code(&codes, at << (16 - QUICK_BITS), 1);
        codes.quick[at] = (entry & 31) <= QUICK_BITS ? entry : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = item; at < sizeof(Codes) / 4; at += GROUP)
        ((__global uint *)&tables[number].codes[which])[at] = ((__local uint *)&codes)[at];
    position = which == 0 ? file->steps0 : which == 1 ? file->steps1 : file->steps2;
    for (int at = item; at < 64 && which < 3; at += GROUP)
        ((__global uchar *)tables[number].steps[which])[at] = content[position + at];
}

// Decodes the codes that begin in a piece, adds to `sums`, and returns the state after them. It stays within the file's
// part of each buffer whatever the state and the data are. With `writes`, it stores the coefficients, in zigzag order.
INLINE uint decode_piece(const Scan *scan, __local const Codes *codes, int piece, uint state, uint4 *sums,
                         bool writes, __global short *coefficients, bool *is_bad) {
    __global const File *file = scan->file;
    int next_piece = (piece + 1) * PIECE_BITS, stop = min(next_piece, scan->positions);
    int position = piece * PIECE_BITS + (state & 255), coefficient = state >> 8 & 255, place = state >> 16;
    if (position >= stop) return 0;
    int interval = 0, last_interval = file->intervals - 1;
    for (int high = last_interval; interval < high;) {
        int middle = (interval + high) / 2;
        if (scan->interval_ends[middle] < position) interval = middle + 1; else high = middle;
    }
    int interval_end = scan->interval_ends[interval], word = position / 32;
    int luma_blocks = file->across * file->down, chroma_down = file->chroma_down, mcu_blocks = file->mcu_blocks;
    uint first_word = scan->words[word], second_word = scan->words[word + 1], selectors = file->selectors;
    uint block = sums->x & ~RESTARTED, restarted = 0, blocks = file->blocks;
    uint luma = sums->y, blue = sums->z, red = sums->w;
    while (position < stop) {
        if (position >> 5 != word) {  // Each turn passes at most 31 bits.
            first_word = second_word;
            second_word = scan->words[++word + 1];
        }
        uint bits = upsample(first_word, second_word) << (position & 31) >> 32;
        int component = component_at(place, luma_blocks, chroma_down), selector = selectors >> component * 8;
        __local const Codes *table = codes + (coefficient ? 2 + (selector & 1) : selector >> 4 & 1);
        uint entry = table->quick[bits >> (32 - QUICK_BITS)];
        if (!entry) entry = search_code(table, bits >> 16, QUICK_BITS + 1);
        int length = entry & 31, size = entry >> 8 & 15, zeros = entry >> 12;

        if (position + length + size > interval_end) {  // What is left of the interval must be padding.
            if (writes) {
                uint expected = min((uint)(interval + 1) * file->interval_blocks, blocks);
                *is_bad |= interval_end - position > 7 || coefficient || block != expected;
            }
            position = interval_end;
            coefficient = place = luma = blue = red = 0;
            restarted = RESTARTED;
            if (interval == last_interval) break;
            interval_end = scan->interval_ends[++interval];
            if (interval_end > position) continue;
            *is_bad = true;  // An empty interval. There may be millions, and so the piece ends here.
            break;
        }

        position += length + size;
        uint magnitude = bits << length >> 1 >> (31 - size);
        int value = magnitude << 1 >> size ? magnitude : magnitude + 1 - (1 << size);
        bool is_stored = size || !coefficient;
        if (!coefficient) {
            luma += component == 0 ? value : 0;
            blue += component == 1 ? value : 0;
            red += component == 2 ? value : 0;
            value = component == 0 ? luma : component == 1 ? blue : red;
        } else {
            coefficient = size || zeros == 15 ? coefficient + zeros : 63;
        }
        if (writes) {
            bool is_inside = coefficient < 64 && block < blocks;
            *is_bad |= !is_inside || (entry & NO_CODE) || value != (short)value;
            if (is_inside && is_stored) coefficients[block * 64 + coefficient] = value;
        }
        if (++coefficient >= 64) {
            coefficient = 0;
            block++;
            place = place + 1 < mcu_blocks ? place + 1 : 0;
        }
    }
    *sums = (uint4)(block | restarted, luma, blue, red);
    return STATE(max(position - next_piece, 0), coefficient, place);
}

INLINE void try_piece(const Scan *scan, __local const Codes *codes, int piece, uint state) {
    uint4 sums = 0;
    bool is_bad = false;
    scan->states[piece] = (uint2)(state, decode_piece(scan, codes, piece, state, &sums, false, 0, &is_bad));
    scan->sums[piece] = sums;
}

// The pieces that a work group has to decode again. They are listed, so that neighbouring items all have work.
typedef struct {
    int length;
    int pieces[GROUP];
    uint states[GROUP];
} Retries;

// Makes each of the GROUP pieces from `first` on begin as the one before it ends, apart from the first. It stops after
// `rounds`, and returns how many of those are left. All items of a work group must call it.
INLINE int reconcile(const Scan *scan, __local const Codes *codes, __local Retries *retries, int first, int rounds) {
    int item = get_local_id(0), piece = first + item, length;
    do {
        if (!item) retries->length = 0;
        barrier(BOTH_FENCES);
        if (item && piece < scan->pieces && scan->states[piece].x != scan->states[piece - 1].y) {
            int at = atomic_inc(&retries->length);
            retries->pieces[at] = piece;
            retries->states[at] = scan->states[piece - 1].y;
        }
        barrier(BOTH_FENCES);
        length = retries->length;
        if (item < length) try_piece(scan, codes, retries->pieces[item], retries->states[item]);
        barrier(BOTH_FENCES);
    } while (--rounds > 0 && length);
    return rounds;
}

// A work group takes a window of GROUP pieces. A second launch, with windows shifted by half, covers their boundaries.
KERNEL synchronise(FILES, SCANS, int shift, int rounds) {
    __local Codes codes[4];
    __local Retries retries;
    LOCATE(first_window)
    Scan scan = THIS_SCAN;
    load_codes(codes, tables + number);
    int first = part * GROUP + shift, piece = first + get_local_id(0);
    if (!shift && piece < scan.pieces) try_piece(&scan, codes, piece, 0);
    reconcile(&scan, codes, &retries, first, rounds);
}

// A work group for each file. It synchronises the remaining pieces in order, and then accumulates the pieces' sums.
KERNEL link_pieces(FILES, SCANS, int rounds) {
    __local Codes codes[4];
    __local Retries retries;
    __local uint4 shared[GROUP];
    __local int first_wrong;
    int number = get_group_id(0), item = get_local_id(0), wrong = 1;
    __global const File *file = files + number;
    Scan scan = THIS_SCAN;
    load_codes(codes, tables + number);
    do {
        if (!item) first_wrong = scan.pieces;
        barrier(BOTH_FENCES);
        int piece = wrong + item;
        while (piece < scan.pieces && scan.states[piece].x == scan.states[piece - 1].y) piece += GROUP;
        if (piece < scan.pieces) atomic_min(&first_wrong, piece);
        barrier(BOTH_FENCES);
        wrong = first_wrong;
        rounds = reconcile(&scan, codes, &retries, wrong - 1, rounds);
    } while (wrong < scan.pieces && rounds > 0);
    if (!item) {
        found[number].irregular |= !scan.pieces ? BAD_MARKERS : wrong < scan.pieces ? NOT_SYNCHRONISED : 0;
        found[number].is_linked = !found[number].irregular;
    }
    accumulate(scan.sums, scan.pieces, shared);
}

// `coefficients` begins as zeros.
KERNEL write_coefficients(FILES, SCANS, __global short *restrict coefficients) {
    __local Codes codes[4];
    LOCATE(first_window)
    Scan scan = THIS_SCAN;
    load_codes(codes, tables + number);
    int piece = part * GROUP + get_local_id(0);
    if (piece < scan.pieces && found[number].is_linked) {
        uint4 before = scan.sums[piece];
        bool is_bad = false;
        coefficients += (size_t)file->first_tile * GROUP * 64;
        decode_piece(&scan, codes, piece, scan.states[piece].x, &before, true, coefficients, &is_bad);
        if (is_bad) atomic_or(&found[number].irregular, BAD_CODES);
    }
}
