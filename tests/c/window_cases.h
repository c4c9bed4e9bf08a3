/* The one table of convolutions, pools and batch norms, which test_windows.c runs on every engine. */
#ifndef BZ_TESTS_WINDOW_CASES_H
#define BZ_TESTS_WINDOW_CASES_H

#include "vendor_cases.h"

/* What is computed of a case: a bit for each. */
typedef enum window_form {
    FORWARD = 1,
    TRANSPOSED = 2, /* which is also the gradient for the input */
    WEIGHTS_GRADIENT = 4,
    CONVOLUTIONS = FORWARD | TRANSPOSED | WEIGHTS_GRADIENT,
    POOL = 8,
    BATCH_NORM = 16,
    BATCH_NORM_IN_TRAINING = 32,
    BATCH_NORMS = BATCH_NORM | BATCH_NORM_IN_TRAINING,
} window_form;

typedef struct window_case { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of the table */
    const char *name;
    unsigned forms;
    braze_dtype type;
    int64_t x[6]; /* with its channels last, ended by 0; -n is an extent from 1 to 2n with the example n */
    int64_t kernel[3], filters;
    int64_t pad[3], strides[3], dilations[3], groups; /* 0 means 1, but for the padding */
    int64_t extra_pad[3];                             /* at the far end alone */
    test_epilogue epilogue;
    bz_reduction reduction;
    bz_precision precision;
    bool channels_first, weights_vary;
} window_case;

/* Ended by a case with no name. */
extern const window_case window_cases[];

typedef struct window_problem {
    const window_case *of;
    window_form form;
} window_problem;

/* A test_builder for a window_problem. */
void window_build(bz_graph *g, const void *problem);

#endif
