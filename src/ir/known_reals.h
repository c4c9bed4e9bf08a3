/* Float arithmetic on shapes, as exporters write it: floor(float(h) / 7), or ceil(float(w) * 0.7). */
#ifndef BZ_IR_KNOWN_REALS_H
#define BZ_IR_KNOWN_REALS_H

#include "ir/graph.h"

/* An element of a value that is known without data. It has the size of a dimension, and is moved about as one. */
typedef union bz_symbol {
    bz_dim integer;
    const struct bz_known_real *real;
} bz_symbol;

bz_symbol bz_real_symbol(bz_graph *g, double number);
/* The map `v`, which takes or gives floats, of one element of each input. What cannot be followed exactly makes numbers
 * of its extents. */
bz_symbol bz_map_real_symbols(bz_graph *g, bz_value v, const bz_symbol *x);

#endif
