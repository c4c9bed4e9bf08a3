/* Seeded core graphs, for property tests. */
#ifndef BZ_TESTS_RANDOM_GRAPH_H
#define BZ_TESTS_RANDOM_GRAPH_H

#include "ir/build.h"

typedef struct random_recipe {
    uint64_t seed;
    int operations;
    int64_t most_elements; /* of any value */
    bool extents, structured;
    braze_dtype floats; /* the one float type that arithmetic is done in, which decides the tolerance */
} random_recipe;

/* A test_builder for a random_recipe. Its integer inputs may have any value. */
void random_graph(bz_graph *g, const void *recipe);

#endif
