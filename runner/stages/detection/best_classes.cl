// Finds the best class of each candidate box. `ScoreColumns.best_classes` does the same in NumPy, and describes the table.

#if IS_HALF
typedef half number;
#define FIELD(at) vload_half((at) * field_stride, own)
#else
typedef float number;
#define FIELD(at) own[(at) * field_stride]
#endif

INLINE bool is_score(float value) { return value >= LEAST_SCORE && value <= MOST_SCORE; }

__kernel void best_classes(__global const number *tensors, __global float *tables, int count, int fields,
                           int is_transposed, int box_fields, int has_objectness, int first_score, int classes,
                           int extras, int table_rows, float confidence) {
    int candidate = get_global_id(0), field_stride = is_transposed ? count : 1;
    if (candidate >= count) return;
    size_t frame = get_global_id(1);
    __global const number *own = tensors + frame * count * fields + candidate * (is_transposed ? 1 : fields);
    __global float *out = tables + frame * count * table_rows + candidate;

    float objectness = has_objectness ? FIELD(box_fields) : 1.0f, best = -INFINITY;
    int best_class = 0;
    bool are_scores = is_score(objectness);
    for (int at = 0; at < classes; at++) {
        float value = FIELD(first_score + at), score = objectness * value;
        are_scores &= is_score(value);
        best_class = score > best ? at : best_class;
        best = score > best ? score : best;
    }
    if (!are_scores) {
        best = objectness;
        for (int at = 0; at < classes && is_score(best); at++) {
            best = FIELD(first_score + at);
            best_class = at;
        }
        if (!is_score(objectness)) best_class = 0;
    }
    out[0] = are_scores && best < confidence ? -1.0f : (float)best_class;
    out[count] = best;
    for (int at = 0; at < box_fields; at++) out[(2 + at) * count] = FIELD(at);
    for (int at = 0; at < extras; at++) out[(2 + box_fields + at) * count] = FIELD(fields - extras + at);
}
