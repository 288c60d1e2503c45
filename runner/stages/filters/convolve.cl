// What both schedules of convolve share. A table has three words for each term of a pass: see taps.py.

#define COLUMN(table, term) (table)[3 * (term)]
#define ROW(table, term) (table)[3 * (term) + 1]
#define WEIGHT(table, term) ((__global const float *)(table))[3 * (term) + 2]
