// A convolution in which each output channel reads one input channel. An index of -1 is padding.

COMPUTE {
    value total = LOAD(bias, 0);
    for (int i = 0; i < height; i++) {
        for (int j = 0; j < width; j++) {
            bool is_padding = (tap_rows[i] | tap_columns[j]) < 0;
            if (is_padding && !zero) continue;
            value met = is_padding ? (value)(float)zero : LOAD(x, tap_rows[i] * row_stride + tap_columns[j] * column_stride);
            total += met * LOAD(filter, (i * width + j) * channels);
        }
    }
    return MAPPED(total);
}
