/* Reads the text headers of tensor files: a Python literal in .npy, JSON in .safetensors.
 * Each call skips white space first, and consumes what it returns true for. */
#ifndef BZ_FORMATS_TENSORS_SCANNER_H
#define BZ_FORMATS_TENSORS_SCANNER_H

#include "base/tensor.h"
#include "base/text.h"
#include "os/file.h"

bool bz_scan_word(bz_span *text, const char *word);
/* What is between single or double quotes, with its escapes as they are. */
bool bz_scan_string(bz_span *text, bz_span *string);

typedef struct bz_scanned_sizes {
    size_t count; /* may be more than `items` holds */
    int64_t items[BZ_MAX_RANK];
} bz_scanned_sizes;
/* Integers that are not negative, between the two brackets and separated by commas. */
bool bz_scan_sizes(bz_span *text, const char *open, const char *close, bz_scanned_sizes *sizes);

/* Appends a scanned JSON string as UTF-8. */
void bz_append_unescaped(bz_text *out, bz_span string);
void bz_append_utf8(bz_text *out, uint32_t code_point);

#endif
