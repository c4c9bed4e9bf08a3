/* braze doctor --self-test: small graphs that between them need every kind of kernel. */
#ifndef BZ_CLI_SELF_TEST_H
#define BZ_CLI_SELF_TEST_H

#include "cli/cli.h"

typedef struct cli_kernel_case { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of the table */
    const char *name;
    /* The graph's one output, from its first input. It may add more inputs. */
    bz_value (*build)(bz_graph *g, bz_value x);
    braze_dtype type;
    int64_t dims[5]; /* of x, up to the first 0. A negative one is a run-time extent. */
    bool faults;     /* the run must fail, as on bad input */
} cli_kernel_case;

/* Ended by a case with no name. */
extern const cli_kernel_case cli_kernel_cases[];

/* Floats in [-1, 1), or integers from 0 to 7, in a dense tensor. */
void cli_fill_with_noise(const bz_tensor *tensor, uint64_t seed);

/* Prints a line for each case on each engine that takes it. False if any fails. */
bool cli_self_test(const braze_options *options, bz_error *err);

#endif
