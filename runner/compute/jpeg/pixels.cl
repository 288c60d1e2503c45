// Turns coefficients into pixels, with the integer arithmetic of libjpeg's accurate inverse DCT, of its "fancy"
// upsampling and of its colour conversion.

// For each coefficient of a block, by rows: its place in the order of the file.
#define ZIGZAG { \
    0,  1,  5,  6,  14, 15, 27, 28, 2,  4,  7,  13, 16, 26, 29, 42, 3,  8,  12, 17, 25, 30, 41, 43, \
    9,  11, 18, 24, 31, 40, 44, 53, 10, 19, 23, 32, 39, 45, 52, 54, 20, 22, 33, 38, 46, 51, 55, 60, \
    21, 34, 37, 47, 50, 56, 59, 61, 35, 36, 48, 49, 57, 58, 62, 63}

// Transforms eight values that lie `step` apart. The factors have 13 bits of fraction. The sums are unsigned, since those
// of a damaged file may wrap.
INLINE void transform(int *values, int step, int shift) {
    uint v[8];
    UNROLL for (int i = 0; i < 8; i++) v[i] = values[i * step];
    uint rounding = 1 << (shift - 1), sum = ((v[0] + v[4]) << 13) + rounding, gap = ((v[0] - v[4]) << 13) + rounding;
    uint wide = v[2] * 10703 + v[6] * 4433, narrow = v[2] * 4433 - v[6] * 10704;
    uint even[4] = {sum + wide, gap + narrow, gap - narrow, sum - wide};
    uint odd[4] = {v[1] * 11363 + v[3] * 9633 + v[5] * 6437 + v[7] * 2260,
                   v[1] * 9633 - v[3] * 2259 - v[5] * 11362 - v[7] * 6436,
                   v[1] * 6437 - v[3] * 11362 + v[5] * 2261 + v[7] * 9633,
                   v[1] * 2260 - v[3] * 6436 + v[5] * 9633 - v[7] * 11363};
    UNROLL for (int i = 0; i < 4; i++) {
        values[i * step] = as_int(even[i] + odd[i]) >> shift;
        values[(7 - i) * step] = as_int(even[i] - odd[i]) >> shift;
    }
}

// Returns whether any of a block's values lies outside -limit to limit - 1, for a power of two.
INLINE bool exceeds(const int *values, uint limit) {
    uint all = 0;
    UNROLL for (int i = 0; i < 64; i++) all |= values[i] + limit;
    return all >= 2 * limit;
}

// A work item for each block, in the order of the planes: luma, and then each chroma. Planes are whole MCUs in size.
KERNEL inverse_dct(FILES, __global const Tables *restrict tables, __global const uint4 *restrict coefficients,
                   __global uint2 *restrict planes) {
    LOCATE(first_tile)
    int index = part * GROUP + get_local_id(0);
    if (index >= file->blocks || !found[number].is_linked) return;
    int mcus = file->mcu_columns * file->mcu_rows, luma_blocks = file->across * file->down;
    int component = component_at(index / mcus, luma_blocks, file->chroma_down);
    int first_place = component ? luma_blocks + (component - 1) * file->chroma_down : 0;
    int halves_x = component ? 0 : file->across - 1, halves_y = (component ? file->chroma_down : file->down) - 1;
    int columns = file->mcu_columns << halves_x, in_plane = index - first_place * mcus;
    int y = in_plane / columns, x = in_plane - y * columns;
    int mcu = (y >> halves_y) * file->mcu_columns + (x >> halves_x);
    int block = mcu * file->mcu_blocks + first_place + ((y & halves_y) << halves_x) + (x & halves_x);
    size_t first_block = (size_t)file->first_tile * GROUP;

    int stored[64], values[64];
    UNROLL for (int i = 0; i < 8; i++) {
        int8 steps = convert_int8(as_uchar8(vload2(i, tables[number].steps[component])));
        int8 v = convert_int8(as_short8(coefficients[(first_block + block) * 8 + i])) * steps;
        int each[8] = {v.s0, v.s1, v.s2, v.s3, v.s4, v.s5, v.s6, v.s7};
        UNROLL for (int j = 0; j < 8; j++) stored[i * 8 + j] = each[j];
    }
    const uchar zigzag[64] = ZIGZAG;
    UNROLL for (int i = 0; i < 64; i++) values[i] = stored[zigzag[i]];

    // Beyond these limits, libjpeg-turbo's vector code wraps or saturates in 16 bits and its C code wraps in 10, so that
    // its result depends on the processor. Blocks that were made from 8-bit samples stay within them.
    bool is_extreme = exceeds(values, 8192);
    UNROLL for (int i = 0; i < 8; i++) transform(values + i, 8, 11);
    is_extreme |= exceeds(values, 16384);
    UNROLL for (int i = 0; i < 8; i++) transform(values + i * 8, 1, 18);
    if (is_extreme || exceeds(values, 512)) atomic_or(&found[number].irregular, OUT_OF_RANGE);

    planes += (first_block + first_place * mcus + y * columns) * 8 + x;
    UNROLL for (int row = 0; row < 8; row++) {
        uint words[2] = {0, 0};
        UNROLL for (int i = 0; i < 8; i++) words[i / 4] |= (uint)clamp(values[row * 8 + i] + 128, 0, 255) << i % 4 * 8;
        planes[row * columns] = (uint2)(words[0], words[1]);
    }
}

// Returns red, green, blue and an opaque alpha, from the lowest byte up.
INLINE uint pixel_at(__global const File *file, __global const uchar *planes, int x, int y) {
    int stride = file->mcu_columns * 8, plane = stride * file->mcu_rows * 8, across = file->across, down = file->down;
    int luma = planes[y * stride * across + x];
    if (file->components == 1) return luma * 0x010101 | 0xFF000000;
    __global const uchar *blues = planes + plane * across * down, *reds = blues + plane * file->chroma_down;
    int halves_y = down - file->chroma_down, column = x >> (across - 1), row = y >> halves_y, near = row * stride;
    int2 chroma = (int2)(blues[near + column], reds[near + column]);
    if (across == 2 && file->width > 4) {  // libjpeg repeats the samples of a narrower picture.
        int beside = clamp(column + (x & 1) * 2 - 1, 0, (file->width - 1) >> 1);
        chroma = 3 * chroma + (int2)(blues[near + beside], reds[near + beside]);
        if (halves_y) {
            int far = clamp(row + (y & 1) * 2 - 1, 0, (file->height - 1) >> 1) * stride;
            int2 other = 3 * (int2)(blues[far + column], reds[far + column]);
            chroma = (3 * chroma + other + (int2)(blues[far + beside], reds[far + beside]) + 8 - (x & 1)) >> 4;
        } else {
            chroma = (chroma + 1 + (x & 1)) >> 2;
        }
    }
    chroma -= 128;
    int3 scaled = (int3)(91881 * chroma.y, -22554 * chroma.x - 46802 * chroma.y, 116130 * chroma.x);
    int3 rgb = clamp(luma + ((scaled + 32768) >> 16), (int3)0, (int3)255);
    return rgb.x | rgb.y << 8 | rgb.z << 16 | 0xFF000000;
}

// A work item makes four pixels of a row of the upright picture. 32 neighbouring items make a patch of 32x4, so that
// they read from few rows of the planes whether or not the picture is turned.
KERNEL write_pixels(FILES, __global const uchar *restrict planes, __global uchar *restrict pixels, int channels) {
    LOCATE(first_patches)
    int orientation = file->orientation;
    bool is_transposed = orientation > 4;
    bool mirrors_x = 0x0CC >> orientation & 1, mirrors_y = 0x198 >> orientation & 1;  // 2, 3, 6, 7; and 3, 4, 7, 8.
    int width = is_transposed ? file->height : file->width, height = is_transposed ? file->width : file->height;
    uint index = part * GROUP + get_local_id(0), patches_across = (width + 31) / 32, band = index / 32 / patches_across;
    int left = (index / 32 - band * patches_across) * 32 + index % 8 * 4, y = band * 4 + index / 8 % 4;
    if (left >= width || y >= height || found[number].irregular) return;
    planes += (size_t)file->first_tile * GROUP * 64;
    uint made[4];
    UNROLL for (int i = 0; i < 4; i++) {
        int x = min(left + i, width - 1), u = mirrors_x ? width - 1 - x : x, v = mirrors_y ? height - 1 - y : y;
        made[i] = pixel_at(file, planes, is_transposed ? v : u, is_transposed ? u : v);
    }
    int offset = file->pixels + (y * width + left) * channels;
    if (channels == 3 && offset % 4 == 0 && left + 4 <= width) {
        __global uint *words = (__global uint *)(pixels + offset);
        UNROLL for (int i = 0; i < 3; i++) words[i] = (made[i] & 0xFFFFFF) >> 8 * i | made[i + 1] << (24 - 8 * i);
    } else {
        UNROLL for (int i = 0; i < 4; i++)
            for (int channel = 0; channel < channels && left + i < width; channel++)
                pixels[offset + i * channels + channel] = made[i] >> 8 * channel;
    }
}
