/* What the operators that run on the host share. Each function rejects the node when it fails, and does nothing but
 * return NULL or 0 once the node has been rejected, so that callers check only where they use a result. */
#ifndef BZ_LOWER_HOST_H
#define BZ_LOWER_HOST_H

#include "lower/site.h"

#include <string.h>

enum { BZ_ANY_ELEMENTS = BZ_NUMBERS | BZ_BOOLS | BZ_STRINGS };

/* Input `index`, which must be a tensor whose type is in the set `classes`. */
const bz_tensor *bz_host_tensor(bz_site *n, int index, int classes);
/* The only element of an integer or boolean tensor on any device. `what` names it in the failure. */
int64_t bz_host_integer(bz_site *n, braze_value *value, const char *what);
/* The axis counted from the front. */
int bz_host_axis(bz_site *n, int64_t axis, int rank);
/* Zeroed, for bz_free. */
void *bz_host_allocate(bz_site *n, size_t count, size_t size);

/* These give new references. Tensors that they read may be on any device, and those that they make are on the host. */
braze_value *bz_host_create(bz_site *n, braze_dtype type, int rank, const int64_t *dims);
braze_value *bz_host_scalar(bz_site *n, braze_dtype type, int64_t number);
braze_value *bz_host_group(bz_site *n, braze_kind kind, size_t count, braze_value *const *items);
/* Input `index`, or an optional that holds nothing when it is absent. */
braze_value *bz_host_carry(bz_site *n, int index);
/* A dense copy of a host tensor with any strides. */
braze_value *bz_host_copy(bz_site *n, const bz_tensor *tensor);
/* Concatenates at least one tensor along `axis`, or stacks them along a new one. */
braze_value *bz_host_join(bz_site *n, size_t count, braze_value *const *parts, int64_t axis, bool stack);

/* The first attribute present among `names`, which NULL ends, as a vector: a list of any kind, or a tensor. It is empty
 * if there is none, or after rejecting one whose type is not in the set `classes`. */
bz_tensor bz_attribute_vector(bz_site *n, int classes, const char *const *names);
#define BZ_VECTOR(n, classes, ...) bz_attribute_vector(n, classes, (const char *const[]){__VA_ARGS__, NULL})

/* Folds an element of a dense tensor into `seed`. Numbers that are equal hash alike, and so do all NaNs. */
bz_hash bz_hash_element(bz_hash seed, const bz_tensor *tensor, int64_t index);
/* A table whose items are positions. A key that it lacks gives -1. */
void bz_host_remember(bz_site *n, bz_table *table, bz_hash key, int64_t position);
int64_t bz_host_recall(const bz_table *table, bz_hash key);
/* Copies one element between dense tensors, both of strings or both of numbers. */
void bz_host_move(bz_site *n, braze_value *to, int64_t to_index, const bz_tensor *from, int64_t from_index);

/* Gives a string tensor, whose elements point elsewhere, its own copy of their bytes. */
void bz_host_keep_strings(bz_site *n, braze_value *value);
/* Releases each value, and frees the array. Both may be NULL. */
void bz_release_all(braze_value **values, size_t count);

/* Views of a host tensor: the elements [start, start + count) along an axis, or those at `index` without the axis. */
bz_tensor bz_tensor_range(const bz_tensor *tensor, int axis, int64_t start, int64_t count);
bz_tensor bz_tensor_at(const bz_tensor *tensor, int axis, int64_t index);

static inline braze_string *bz_strings(const bz_tensor *tensor) { return tensor->data; }
static inline int bz_string_compare(braze_string a, braze_string b) {
    int order = a.size && b.size ? memcmp(a.bytes, b.bytes, a.size < b.size ? a.size : b.size) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

#endif
