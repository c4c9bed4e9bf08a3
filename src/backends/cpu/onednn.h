/* The engine that uses oneDNN. */
#ifndef BZ_BACKENDS_CPU_ONEDNN_H
#define BZ_BACKENDS_CPU_ONEDNN_H

#include "base/library.h"
#include "engine/engine.h"

extern const bz_engine bz_onednn_engine;

/* Opens it on the first call. */
const bz_library *bz_onednn_library(void);

#endif
