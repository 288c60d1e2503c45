// The arithmetic of recursive_gaussian, shared by its schedules, for LANES lines at a time.
//
// Deriche's filter has a double pole, so it runs as two first-order filters in a row. Rounding errors then
// grow with sigma, where those of the direct form grow with its square.

typedef N(float) real;
typedef struct { real u, v; } State;
typedef struct { float pole, forward_u, forward_v, backward_u, backward_v, edge_u, edge_v; } Filter;

INLINE State edge_state(real x, Filter k) {
    State s = {x * k.edge_u, x * k.edge_v};
    return s;
}

INLINE void advance(State *s, real x, Filter k) {
    s->u = x + k.pole * s->u;
    s->v = s->u + k.pole * s->v;
}

INLINE real forward(State *s, real x, Filter k) {
    real decayed = k.pole * s->v;
    advance(s, x, k);
    return k.forward_u * s->u + k.forward_v * decayed;
}

INLINE real backward(State *s, real x, Filter k) {
    real y = k.backward_u * (k.pole * s->u) + k.backward_v * (k.pole * s->v);
    advance(s, x, k);
    return y;
}

#ifdef OUT_PEAK
#define QUANTIZE(y) N(to_sample)(y, OUT_FLOOR, OUT_PEAK)
#else
#define QUANTIZE(y) (y)
#endif
