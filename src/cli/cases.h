/* What the kinds of case folder that `braze test` runs share. */
#ifndef BZ_CLI_CASES_H
#define BZ_CLI_CASES_H

#include "base/error.h"

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

typedef struct cli_path {
    char text[PATH_MAX];
} cli_path;

/* A path that is too long becomes one that cannot be opened. */
BZ_PRINTF(1) cli_path cli_path_of(const char *format, ...);
bool cli_exists(const char *name, mode_t kind);

/* The entries of a folder, in order. */
typedef struct cli_listing {
    struct dirent **entries;
    int count;
} cli_listing;

bool cli_list_folder(const char *folder, cli_listing *list, bz_error *err);
void cli_listing_free(cli_listing *list);

bool cli_is_caffe2_case(const char *folder);
bool cli_check_caffe2_case(const char *folder, const braze_options *options, bz_error *err);

#endif
