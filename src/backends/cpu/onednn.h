/* The engine that uses oneDNN. */
#ifndef BZ_BACKENDS_CPU_ONEDNN_H
#define BZ_BACKENDS_CPU_ONEDNN_H

#include "engine/engine.h"
#include "os/library.h"

extern const bz_engine bz_onednn_engine;

/* Opens it on the first call. */
const bz_library *bz_onednn_library(void);

#endif
