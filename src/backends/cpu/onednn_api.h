/* What we use of dnnl.h. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_CPU_ONEDNN_API_H
#define BZ_BACKENDS_CPU_ONEDNN_API_H

#include "base/calls.h"

#include <stddef.h>
#include <stdint.h>

enum {
    BZ_DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE = 32768,
    BZ_DNNL_ARG_BIAS = 41,
    BZ_DNNL_ARG_DST = 17,
    BZ_DNNL_ARG_SCRATCHPAD = 80,
    BZ_DNNL_ARG_SRC = 1,
    BZ_DNNL_ARG_SRC_1 = 2,
    BZ_DNNL_ARG_WEIGHTS = 33,
    BZ_dnnl_binary_add = 131056,
    BZ_dnnl_convolution_direct = 1,
    BZ_dnnl_cpu = 1,
    BZ_dnnl_f32 = 3,
    BZ_dnnl_format_tag_any = 1,
    BZ_dnnl_forward_inference = 96,
    BZ_dnnl_fpmath_mode_bf16 = 1,
    BZ_dnnl_fpmath_mode_strict = 0,
    BZ_dnnl_out_of_memory = 1,
    BZ_dnnl_query_impl_info_str = 8,
    BZ_dnnl_query_scratchpad_md = 136,
    BZ_dnnl_query_weights_md = 131,
    BZ_dnnl_scratchpad_mode_user = 1,
    BZ_dnnl_stream_in_order = 1,
};

typedef struct bz_onednn_argument {
    int role;
    void *memory;
} bz_onednn_argument;

#define BZ_ONEDNN_CALLS(X)                                                                                            \
    X(const char *, dnnl_status2str, int status)                                                                      \
    X(int, dnnl_engine_create, void **engine, int kind, size_t index)                                                 \
    X(int, dnnl_engine_destroy, void *engine)                                                                         \
    X(int, dnnl_stream_create, void **stream, void *engine, unsigned flags)                                           \
    X(int, dnnl_stream_wait, void *stream)                                                                            \
    X(int, dnnl_stream_destroy, void *stream)                                                                         \
    X(int, dnnl_memory_desc_create_with_strides, void **layout, int rank, const int64_t *dims, int type,              \
      const int64_t *strides)                                                                                         \
    X(int, dnnl_memory_desc_create_with_tag, void **layout, int rank, const int64_t *dims, int type, int tag)         \
    X(int, dnnl_memory_desc_get_blob, uint8_t *blob, size_t *size, const void *layout)                                \
    X(size_t, dnnl_memory_desc_get_size, const void *layout)                                                          \
    X(int, dnnl_memory_desc_destroy, void *layout)                                                                    \
    X(int, dnnl_memory_create, void **memory, const void *layout, void *engine, void *data)                           \
    X(int, dnnl_memory_set_data_handle, void *memory, void *data)                                                     \
    X(int, dnnl_memory_destroy, void *memory)                                                                         \
    X(int, dnnl_post_ops_create, void **steps)                                                                        \
    X(int, dnnl_post_ops_append_binary, void *steps, int algorithm, const void *layout)                               \
    X(int, dnnl_post_ops_destroy, void *steps)                                                                        \
    X(int, dnnl_primitive_attr_create, void **settings)                                                               \
    X(int, dnnl_primitive_attr_set_post_ops, void *settings, const void *steps)                                       \
    X(int, dnnl_primitive_attr_set_scratchpad_mode, void *settings, int mode)                                         \
    X(int, dnnl_primitive_attr_set_fpmath_mode, void *settings, int mode)                                             \
    X(int, dnnl_primitive_attr_set_deterministic, void *settings, int value)                                          \
    X(int, dnnl_primitive_attr_destroy, void *settings)                                                               \
    X(int, dnnl_convolution_forward_primitive_desc_create, void **plan, void *engine, int propagation, int algorithm, \
      const void *x, const void *w, const void *bias, const void *y, const int64_t *strides, const int64_t *gaps,     \
      const int64_t *before, const int64_t *after, const void *settings)                                              \
    X(int, dnnl_matmul_primitive_desc_create, void **plan, void *engine, const void *a, const void *b,                \
      const void *bias, const void *result, const void *settings)                                                     \
    X(int, dnnl_reorder_primitive_desc_create, void **plan, const void *from, void *from_engine, const void *to,      \
      void *to_engine, const void *settings)                                                                          \
    X(int, dnnl_primitive_desc_query, const void *plan, int what, int index, void *result)                            \
    X(const void *, dnnl_primitive_desc_query_md, const void *plan, int what, int index)                              \
    X(int, dnnl_primitive_desc_destroy, void *plan)                                                                   \
    X(int, dnnl_primitive_create, void **primitive, const void *plan)                                                 \
    X(int, dnnl_primitive_execute, const void *primitive, void *stream, int count,                                    \
      const bz_onednn_argument *arguments)                                                                            \
    X(int, dnnl_primitive_destroy, void *primitive)

#endif
