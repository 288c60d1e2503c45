// What both schedules of convolve share. A table has three words for each term of a pass: see taps.py.

#define COLUMN(table, term) (table)[3 * (term)]
#define ROW(table, term) (table)[3 * (term) + 1]
#define WEIGHT(table, term) ((__global const float *)(table))[3 * (term) + 2]

#ifdef OUT_PEAK
#define FINISHED(total) N(to_sample)(total, (float)OUT_FLOOR, (float)OUT_PEAK)
#else
// Devices make NaNs with different bits.
#define FINISHED(total) (total != total ? N(from_bits)(0x7FC00000) : total)
#endif
