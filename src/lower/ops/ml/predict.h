/* What the models of ai.onnx.ml share: each scores a block of rows at a time, in double precision. A row's scores do
 * not depend on its block, nor on the number of threads. */
#ifndef BZ_LOWER_OPS_ML_PREDICT_H
#define BZ_LOWER_OPS_ML_PREDICT_H

#include "lower/parallel.h"

typedef struct bz_block {
    const bz_score_kernels *kernels;
    int64_t rows, width;
    const double *features; /* [rows, width] */
    double *scores;         /* [rows, the model's scores], which start as zeros */
    int64_t *labels;        /* positions, which start as -1 for that of the highest score */
    double *scratch;        /* holds anything */
} bz_block;

/* The first member of a model's own struct. */
typedef struct bz_predictor {
    void (*score)(const struct bz_predictor *model, const bz_block *block);
    int64_t features; /* how many each row has, */
    bool takes_more;  /* or at least */
    int64_t scores;
    int64_t scratch;  /* numbers for each row, with the rows rounded up to a multiple of BZ_PANEL */
    int64_t cycles;   /* for each row, roughly */
    int64_t bytes;    /* of the tables that each block reads */
    bz_tensor labels; /* empty in a regressor */
    bool keeps_type;  /* the scores have the input's type, rather than float32 */
} bz_predictor;

/* Runs the node with a model from bz_host_prepared, which may be NULL. */
void bz_predict(bz_site *n, const bz_predictor *model);

/* A classifier's labels, of which there must be some. */
bz_tensor bz_class_labels(bz_site *n);
/* `count` zeroed items; NULL after rejecting. */
static inline void *bz_prepare_items(bz_site *n, bz_arena *arena, int64_t count, size_t size) {
    return bz_rejected(n) ? NULL : bz_arena_allocate(arena, (size_t)count, size, n->error);
}
/* Rejects the node unless the vector has `count` elements. */
bool bz_expect_count(bz_site *n, const char *what, const bz_tensor *vector, int64_t count);
/* Turns one score in scores[0], which speaks for the second of two classes, into two. Returns the label's position. */
int64_t bz_score_both_classes(double *scores, bool is_probability);
/* The position of the first of the highest. */
int64_t bz_highest_score(const double *scores, int64_t count);

#endif
