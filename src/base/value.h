/* What a run takes and gives: a counted reference to a dense tensor, a sequence, a map or nothing.
 * A value does not change once a second reference to it exists. */
#ifndef BZ_BASE_VALUE_H
#define BZ_BASE_VALUE_H

#include "base/memory.h"
#include "base/tensor.h"

#include <stdatomic.h>

/* Where memory is, numbered as in DLPack. */
typedef enum bz_memory_kind { BZ_MEMORY_HOST = 1, BZ_MEMORY_CUDA = 2, BZ_MEMORY_HIP = 10 } bz_memory_kind;
typedef struct bz_location {
    bz_memory_kind kind;
    int index;
} bz_location;

/* State that grows is stored with its growing axis first, and perhaps in a narrower type. These are the type and the
 * place of that axis as the model sees them. They are zeros in any other value, and in all that callers are given. */
typedef struct bz_logical_form {
    braze_dtype type;
    int axis;
} bz_logical_form;
static inline bool bz_logical_form_same(bz_logical_form a, bz_logical_form b) {
    return a.type == b.type && a.axis == b.axis;
}

struct braze_value {
    atomic_int references;
    braze_kind kind;
    bz_tensor tensor; /* dense. Of a sequence only the type is set, and only when it is known. */
    bz_location location;
    bz_logical_form logical;
    bool from_shapes; /* a few host integers that shapes decided, so later plans may be keyed by them */
    size_t item_count;
    braze_value **items;
    bz_arena arena; /* the bytes of strings */
    void (*release)(void *owner);
    void *owner;        /* of the tensor's data */
    braze_value *whole; /* of bz_value_zip, in itself and in its parts, for which it counts the references */
};

/* A host tensor of zeros, or of empty strings. Checks the dimensions. */
braze_value *bz_value_create(braze_dtype type, int rank, const int64_t *dims, bz_error *err);
/* The same for numbers that the caller will all write. */
braze_value *bz_value_create_unset(braze_dtype type, int rank, const int64_t *dims, bz_error *err);
/* A host tensor over memory that another owns; the caller may then set `location`, `release` and `owner`. */
braze_value *bz_value_borrow(const bz_tensor *tensor, bz_error *err);
/* Takes a reference to each item. */
braze_value *bz_value_group(braze_kind kind, size_t count, braze_value *const *items, bz_error *err);
/* A sequence with a map from `keys` for each row of a copy of `table`, a dense host matrix of numbers. All but the keys
 * lie in one allocation, which lasts while any part is held. Takes a reference to the keys, which must own their
 * memory. */
braze_value *bz_value_zip(braze_value *keys, const bz_tensor *table, bz_error *err);
/* Copies the bytes into a string tensor. */
bool bz_value_set_string(braze_value *value, int64_t index, const char *bytes, size_t size, bz_error *err);
/* Both accept NULL. */
braze_value *bz_value_retain(braze_value *value);
void bz_value_release(braze_value *value);

static inline bool bz_value_is_numeric(const braze_value *value) {
    return value->kind == BRAZE_TENSOR && value->tensor.type != BRAZE_STRING;
}

#endif
