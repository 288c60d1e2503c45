// Turns a float32 result into an output sample, for any number of lanes.

#ifdef OUT_PEAK
#define FINISHED_TYPE int
#define FINISHED(total) N(to_sample)(total, (float)OUT_FLOOR, (float)OUT_PEAK)
#else
#define FINISHED_TYPE float
// Devices make NaNs with different bits.
#define FINISHED(total) (total != total ? N(from_bits)(0x7FC00000) : total)
#endif
