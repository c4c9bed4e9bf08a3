/* Shared objects that are opened by name, with no search of ours. os/library.h finds the vendors'. */
#ifndef BZ_OS_MODULE_H
#define BZ_OS_MODULE_H

#include "os/path.h"

/* The loader's handle, or NULL. With `is_global`, objects that are opened later can use its symbols. */
void *bz_module_open(const char *path, bool is_global);
/* Why this thread's last opening or search for a symbol failed. */
const char *bz_module_failure(void);
void bz_module_close(void *handle);
/* The folder of libbraze.so, or of the program that the library is linked into. */
bool bz_module_own_folder(char folder[BZ_PATH_MAX]);
/* A file or a folder that Braze installs, wherever it lies from there. A failure leaves `path` alone. */
bool bz_module_find_part(const char *name, char path[BZ_PATH_MAX]);

#endif
