/* What the kinds of case folder that `braze test` runs share. */
#ifndef BZ_CLI_CASES_H
#define BZ_CLI_CASES_H

#include "base/error.h"
#include "os/path.h"

typedef struct cli_path {
    char text[BZ_PATH_MAX];
} cli_path;

/* A path that is too long becomes one that cannot be opened. */
BZ_PRINTF(1) cli_path cli_path_of(const char *format, ...);
bool cli_exists(const char *name, bz_path_kind kind);

bool cli_list_folder(const char *folder, bz_listing *list, bz_error *err);

bool cli_is_caffe2_case(const char *folder);
bool cli_check_caffe2_case(const char *folder, const braze_options *options, bz_error *err);

#endif
