#include "base/tensors/example.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* `suffix` follows the shape. */
static bool parse_type(const char *suffix, braze_dtype *type) {
    for (int candidate = 1; *suffix == ':' && candidate < BZ_DTYPE_END; candidate++)
        if (bz_dtype_size((braze_dtype)candidate) && strcmp(suffix + 1, bz_dtype((braze_dtype)candidate)->name) == 0)
            *type = (braze_dtype)candidate;
    return !*suffix || *type;
}

bool bz_parse_example(const char *text, bz_example *example, bz_error *err) {
    const char *at = strrchr(text, '=');
    *example = (bz_example){{text, at ? (size_t)(at - text) : 0}};
    if (at && strncmp(at, "=scalar", strlen("=scalar")) == 0 && parse_type(at + strlen("=scalar"), &example->type))
        return true;
    while (at && at[1] >= '0' && at[1] <= '9' && example->rank < BZ_MAX_RANK) {
        char *end;
        errno = 0;
        example->dims[example->rank++] = strtoll(at + 1, &end, 10);
        if (errno == 0 && parse_type(end, &example->type))
            return true;
        at = errno == 0 && (*end == 'x' || *end == ',') ? end : NULL;
    }
    return bz_fail(err, BRAZE_BAD_ARGUMENT,
                   "found \"%s\", but expected NAME=1x3x224x224, NAME=8x16:int64 or DIMENSION=8", text);
}
