/* The gates of the usual cells, and their gradients. */
#include "backends/cpu/simd/cells.h"
#include "backends/cpu/vector_math.h"

#define EACH_VECTOR(j) for (int64_t(j) = 0; (j) < r.units; (j) += BZ_LANES)

BZ_INLINE bz_floats input(const bz_cell_row *r, int gate, int64_t j) {
    return bz_vload_up_to(r->x + gate * r->pitch + j, r->units - j);
}
BZ_INLINE bz_floats sum(const bz_cell_row *r, int gate, int64_t j) { return bz_vload(r->sums + gate * r->width + j); }
BZ_INLINE bz_floats extra(const bz_cell_row *r, int64_t j) {
    return r->extra_step ? bz_vload_up_to(r->extra + j, r->units - j) : bz_vsplat(*r->extra);
}
BZ_INLINE void put(const bz_cell_row *r, float *to, int gate, int64_t j, bz_floats v) {
    if (to)
        bz_vstore_up_to(to + gate * r->pitch + j, v, r->units - j);
}

BZ_INLINE void advance(const bz_cell_row *r, int64_t j, bz_floats h) {
    put(r, r->trace, 0, j, bz_vload(r->h + j));
    bz_vstore(r->h + j, h);
    put(r, r->vector, 0, j, h);
    put(r, r->y, 0, j, h);
}

BZ_INLINE bz_floats gate_of(const bz_cell_row *r, int gate, int64_t j) {
    bz_floats v = bz_vsigmoid(input(r, gate, j) + sum(r, gate, j));
    put(r, r->trace, 1 + gate, j, v);
    return v;
}

BZ_INLINE void blend(const bz_cell_row *r, int64_t j, bz_floats z, bz_floats kept) {
    bz_floats fresh = bz_vtanh(input(r, 2, j) + kept);
    put(r, r->trace, 3, j, fresh);
    advance(r, j, bz_vfma(z, bz_vload(r->h + j) - fresh, fresh));
}

static void forward(const bz_cell_row *row) {
    const bz_cell_row r = *row;
    if (r.kind == BZ_CELL_LSTM) {
        EACH_VECTOR (j) {
            bz_floats i = gate_of(&r, 0, j), o = gate_of(&r, 1, j), f = gate_of(&r, 2, j), c = bz_vload(r.c + j);
            bz_floats fresh = bz_vtanh(input(&r, 3, j) + sum(&r, 3, j));
            put(&r, r.trace, 4, j, fresh);
            put(&r, r.trace, 5, j, c);
            c = bz_vfma(f, c, i * fresh);
            bz_vstore(r.c + j, c);
            advance(&r, j, o * bz_vtanh(c));
        }
    } else if (r.kind == BZ_CELL_GRU) {
        EACH_VECTOR (j) {
            bz_floats late = sum(&r, 2, j) + extra(&r, j);
            put(&r, r.trace, 4, j, late);
            blend(&r, j, gate_of(&r, 0, j), gate_of(&r, 1, j) * late);
        }
    } else if (r.kind == BZ_CELL_GRU_RESET_FIRST) {
        EACH_VECTOR (j)
            blend(&r, j, bz_vload(r.c + j), sum(&r, 0, j));
    } else {
        EACH_VECTOR (j) {
            bz_floats p = input(&r, 0, j) + sum(&r, 0, j);
            bz_floats h = r.kind == BZ_CELL_TANH ? bz_vtanh(p) : bz_vmax(bz_vzero(), p);
            put(&r, r.trace, 1, j, h);
            advance(&r, j, h);
        }
    }
}

static void reset_forward(const bz_cell_row *row) {
    const bz_cell_row r = *row;
    EACH_VECTOR (j) {
        bz_vstore(r.c + j, gate_of(&r, 0, j));
        bz_floats kept = gate_of(&r, 1, j) * bz_vload(r.h + j);
        put(&r, r.trace, 4, j, kept);
        put(&r, r.vector, 1, j, kept);
    }
}

BZ_INLINE void give(const bz_cell_row *r, int gate, int64_t j, bz_floats gradient) {
    put(r, r->vector, gate, j, gradient);
    put(r, r->y, gate, j, gradient);
}
BZ_INLINE bz_floats sigmoid_slope(bz_floats y) { return y * (1.0F - y); }
BZ_INLINE bz_floats tanh_slope(bz_floats y) { return bz_vfma(-y, y, bz_vsplat(1)); }

static void backward(const bz_cell_row *row) {
    const bz_cell_row r = *row;
    EACH_VECTOR (j) {
        bz_floats dh = bz_vload(r.h + j) + extra(&r, j), direct = bz_vzero(), first = input(&r, 1, j);
        if (r.sums)
            dh += sum(&r, 0, j);
        if (r.kind == BZ_CELL_LSTM) {
            bz_floats o = input(&r, 2, j), f = input(&r, 3, j), fresh = input(&r, 4, j), c = input(&r, 5, j);
            bz_floats shown = bz_vtanh(bz_vfma(f, c, first * fresh));
            bz_floats dc = bz_vfma(dh * o, tanh_slope(shown), bz_vload(r.c + j));
            give(&r, 0, j, dc * fresh * sigmoid_slope(first));
            give(&r, 1, j, dh * shown * sigmoid_slope(o));
            give(&r, 2, j, dc * c * sigmoid_slope(f));
            give(&r, 3, j, dc * first * tanh_slope(fresh));
            bz_vstore(r.c + j, dc * f);
        } else if (r.kind >= BZ_CELL_GRU) {
            bz_floats fresh = input(&r, 3, j), dn = dh * (1.0F - first) * tanh_slope(fresh);
            give(&r, 0, j, dh * (input(&r, 0, j) - fresh) * sigmoid_slope(first));
            give(&r, 2, j, dn);
            if (r.kind == BZ_CELL_GRU) {
                give(&r, 1, j, dn * input(&r, 4, j) * sigmoid_slope(input(&r, 2, j)));
                put(&r, r.vector, 2, j, dn * input(&r, 2, j));
            }
            direct = dh * first;
        } else {
            give(&r, 0, j,
                 r.kind == BZ_CELL_TANH ? dh * tanh_slope(first)
                                        : bz_vselect(bz_vless(bz_vzero(), first), dh, bz_vzero()));
        }
        bz_vstore(r.h + j, direct);
    }
}

static void reset_backward(const bz_cell_row *row) {
    const bz_cell_row r = *row;
    EACH_VECTOR (j) {
        bz_floats kept = sum(&r, 0, j), reset = input(&r, 2, j);
        give(&r, 1, j, kept * input(&r, 0, j) * sigmoid_slope(reset));
        bz_vstore(r.h + j, bz_vfma(kept, reset, bz_vload(r.h + j)));
    }
}

const bz_cell_kernels BZ_ISA_NAME(bz_cell_kernels) = {forward, backward, reset_forward, reset_backward};
