/* Device memory for the values that leave a plan. A buffer returns here when its value is released, from any thread and
 * even after the context has ended. Equal runs get equal addresses, so a recorded run can be replayed. */
#ifndef BZ_RUNTIME_BUFFERS_H
#define BZ_RUNTIME_BUFFERS_H

#include "engine/device.h"

typedef struct bz_buffers bz_buffers;

/* For buffers that are written on `stream`. The caller keeps `model`, which owns the device, alive. */
bz_buffers *bz_buffers_create(braze_model *model, bz_stream *stream, bz_error *err);
/* Between contexts nobody does, and `buffers` then does so itself while any is out. It accepts NULL. */
void bz_buffers_set_orphaned(bz_buffers *buffers, bool is_orphaned);
/* If any is out, it must be orphaned first. */
void bz_buffers_close(bz_buffers *buffers);
/* An uninitialised tensor of the type and dimensions of `like`, in a buffer of at least `capacity` bytes. */
braze_value *bz_buffers_take(bz_buffers *buffers, const bz_tensor *like, size_t capacity, bz_error *err);
/* For a tensor that will not grow. A new buffer has `bound` bytes, but on the host a large tensor takes any idle one
 * that holds it, since that has its pages already. */
braze_value *bz_buffers_take_result(bz_buffers *buffers, const bz_tensor *like, size_t bound, bz_error *err);
/* Another in host memory, for what comes from a GPU. It keeps no model alive. */
braze_value *bz_buffers_take_on_host(bz_buffers *buffers, const bz_tensor *like, bz_error *err);
bool bz_is_buffer(const braze_value *value);
/* The size of the buffer, if it is one of these and `value` has it to itself, with no other stream using it; else 0. */
size_t bz_buffer_room(const bz_buffers *buffers, const braze_value *value);
/* A tensor of the type and dimensions of `like` in the buffer of `value`, which must have the room. */
braze_value *bz_buffer_share(const braze_value *value, const bz_tensor *like, bz_error *err);
/* Before a tensor that has its buffer to itself grows from `old_bytes` to its present size. With `needs_zeros`, what it
 * gains is cleared. A GPU clears far ahead, so that most growth costs nothing. */
bool bz_buffer_grow(const braze_value *value, size_t old_bytes, bool needs_zeros, bz_error *err);
/* Once idle it is the last choice of its size, so that the tensors of later runs stay where they are. */
void bz_buffer_outgrown(bz_buffers *buffers, const braze_value *value);
/* Whoever takes the GPU buffer of `value` next first waits for the work that is now on the vendor's stream `other`.
 * After a failure the buffer is never taken again. */
bool bz_buffer_reuse_after(const braze_value *value, void *other, bz_error *err);
/* A finished copy of a value in a GPU buffer, made after the work that is now on `other`. Any thread may ask. */
braze_value *bz_buffer_copy(const braze_value *value, braze_place place, void *other, bz_error *err);

#endif
