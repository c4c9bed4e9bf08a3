#include "os/process.h"

#include <stdlib.h>

const char *bz_getenv(const char *name) { return secure_getenv(name); }
