/* Operators that have algorithms of their own on the CPU, where they run as host nodes. Their lowerings serve the other
 * devices and types, gradients, conversion, and the bodies of folded control flow. */
#ifndef BZ_LOWER_OPS_CPU_CPU_H
#define BZ_LOWER_OPS_CPU_CPU_H

#include "lower/site.h"

/* In a lowering: defers to the host if the device is the CPU and nothing needs the node as core operations. Returns
 * whether it did. */
bool bz_defer_on_cpu(bz_site *n);

/* Whether these take it. They leave strings to bz_host_on_strings. */
bool bz_compacts(braze_dtype type);
void bz_host_nonzero(bz_site *n);
void bz_host_compress(bz_site *n);

/* These take float32, along the last axis but one. The inverse of half a spectrum is left to the lowering. */
bool bz_suits_fft(int64_t length);
void bz_host_dft(bz_site *n);
void bz_host_stft(bz_site *n);

/* float32. */
void bz_host_roi_align(bz_site *n);

/* On every device. */
void bz_host_suppress(bz_site *n);

#endif
