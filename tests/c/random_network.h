/* Seeded float32 networks of a few layers, wide enough for the tuned kernels. Softmax, norms and attention are spelt
 * out, as exporters write them, for the passes to find. */
#ifndef BZ_TESTS_RANDOM_NETWORK_H
#define BZ_TESTS_RANDOM_NETWORK_H

#include "ir/build.h"

/* Seeds take turns at this many kinds of first layer. */
enum { FIRST_LAYERS = 15 };
/* An attention's inputs are its queries, keys and values, and perhaps its mask. */
enum { VALUES_INPUT = 2 };

/* A test_builder whose argument starts with a uint64_t seed. Its outputs have rank 4, or are a layer's gradient. */
void random_network(bz_graph *g, const void *seed);

/* The next of a seeded series of numbers in [0, limit). */
int64_t random_below(bz_hash *state, int64_t limit);
/* The same of magnitudes in [1/8, 1) and either sign, which both 16-bit types hold exactly. */
double random_number(bz_hash *state);

#endif
