/* Python's side of DLPack: taking tensors from their producers, and lending ours in capsules of both versions.
 * The structs are those of DLPack 1.3. */
#include "python/extension.h"

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_managed;

typedef struct dl_old_managed {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_old_managed *self);
} dl_old_managed;

/* What a type's __dlpack_c_exchange_api__ points to. It spares the producer's Python code, which takes PyTorch tens of
 * microseconds on a GPU. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    void *allocate;
    int (*share)(void *object, dl_managed **tensor);
    void *to_object, *view;
    int (*current_stream)(int device_type, int32_t device_index, void **stream);
} dl_exchange;

enum { DL_MAJOR = 1, DL_IS_COPIED = 2, DL_CPU = 1, DL_CUDA = 2, DL_ROCM = 10, DL_CUDA_MANAGED = 13 };
static const char versioned_name[] = "dltensor_versioned", old_name[] = "dltensor";

static bool is_gpu(int device_type) {
    return device_type == DL_CUDA || device_type == DL_CUDA_MANAGED || device_type == DL_ROCM;
}

/* A consumer renames the capsule, so one that still has its name still owns the tensor. Capsules die while exceptions
 * are on their way, which a deleter must neither see nor lose. */
static void destroy_capsule(PyObject *capsule) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, versioned_name)) {
        dl_managed *managed = PyCapsule_GetPointer(capsule, versioned_name);
        if (managed->deleter)
            managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, old_name)) {
        dl_old_managed *managed = PyCapsule_GetPointer(capsule, old_name);
        managed->deleter(managed);
    }
    PyErr_Restore(type, value, traceback);
}

/* Calls the deleter if it fails. */
static PyObject *capsule_of(dl_managed *managed) {
    PyObject *capsule = PyCapsule_New(managed, versioned_name, destroy_capsule);
    if (!capsule && managed->deleter)
        managed->deleter(managed);
    return capsule;
}

static const dl_exchange *exchange_of(PyObject *producer) {
    PyObject *capsule = PyObject_GetAttr((PyObject *)Py_TYPE(producer), py.names.__dlpack_c_exchange_api__);
    const dl_exchange *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    while (api && api->major != DL_MAJOR)
        api = api->older;
    return api;
}

/* NULL with no exception if the producer has no such way or declines, so that its __dlpack__ can say why. */
static PyObject *capsule_by_exchange(PyObject *producer, void **stream) {
    const dl_exchange *api = exchange_of(producer);
    dl_managed *managed = NULL;
    PyObject *capsule = api && api->share(producer, &managed) == 0 ? capsule_of(managed) : NULL;
    if (capsule && is_gpu(managed->tensor.device_type) &&
        api->current_stream(managed->tensor.device_type, managed->tensor.device_index, stream) != 0)
        Py_CLEAR(capsule);
    if (!capsule) {
        *stream = NULL;
        PyErr_Clear();
    }
    return capsule;
}

/* The producer makes the stream that we name, the default one, wait for its own. */
static PyObject *capsule_by_protocol(PyObject *producer) {
    int type = 0, index = 0;
    PyObject *device = PyObject_CallMethod(producer, "__dlpack_device__", NULL);
    bool is_known = device && PyArg_Parse(device, "(ii)", &type, &index);
    PyObject *options = !is_known ? NULL
                        : is_gpu(type)
                            ? Py_BuildValue("{s(ii)si}", "max_version", DL_MAJOR, 0, "stream", type != DL_ROCM)
                            : Py_BuildValue("{s(ii)}", "max_version", DL_MAJOR, 0);
    PyObject *method = options ? PyObject_GetAttr(producer, py.names.__dlpack__) : NULL;
    PyObject *nothing = method ? PyTuple_New(0) : NULL;
    PyObject *capsule = nothing ? PyObject_Call(method, nothing, options) : NULL;
    if (nothing && !capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        if (PyDict_DelItemString(options, "max_version") == 0)
            capsule = PyObject_Call(method, nothing, options);
    }
    Py_XDECREF(nothing);
    Py_XDECREF(method);
    Py_XDECREF(options);
    Py_XDECREF(device);
    return capsule;
}

static PyObject *capsule_of_ours(PyObject *tensor) {
    dl_managed *managed;
    PyObject *handle = PyObject_GetAttr(tensor, py.names._value);
    braze_value *value = handle ? py_handle_pointer(handle, 'v') : NULL;
    PyObject *capsule = value && py_check(braze_value_to_dlpack(value, &managed)) ? capsule_of(managed) : NULL;
    Py_XDECREF(handle);
    return capsule;
}

static bool is_row_major(const dl_tensor *tensor) {
    uint64_t step = 1;
    for (int axis = tensor->strides ? tensor->rank : 0; axis-- > 0; step *= (uint64_t)tensor->shape[axis])
        if (tensor->shape[axis] > 1 && (uint64_t)tensor->strides[axis] != step)
            return false;
    return true;
}

static void free_description(dl_managed *managed) { free(managed); }

/* The library gets only a description. The capsule is never consumed, so it frees the tensor when the handle dies, with
 * the GIL held. */
static PyObject *from_capsule(PyObject *capsule, void *stream, PyObject *streams) {
    dl_managed found = {DL_MAJOR};
    if (PyCapsule_IsValid(capsule, versioned_name)) {
        const dl_managed *theirs = PyCapsule_GetPointer(capsule, versioned_name);
        if (theirs->major != DL_MAJOR)
            return py_fail("found DLPack version %u, but expected version %d", theirs->major, DL_MAJOR);
        found = *theirs;
    } else if (PyCapsule_IsValid(capsule, old_name)) {
        found.tensor = ((dl_old_managed *)PyCapsule_GetPointer(capsule, old_name))->tensor;
    } else {
        return py_fail_type("__dlpack__ gave a %U; expected a DLPack capsule that is still unused", capsule);
    }
    if (found.tensor.device_type == DL_CPU && !is_row_major(&found.tensor))
        return py_none();
    if (is_gpu(found.tensor.device_type)) {
        PyObject *address = PyLong_FromVoidPtr(stream);
        bool is_noted = address && PySet_Add(streams, address) == 0;
        Py_XDECREF(address);
        if (!is_noted)
            return NULL;
    }
    braze_value *value;
    dl_managed *description = malloc(sizeof *description);
    if (!description)
        return PyErr_NoMemory();
    *description = found;
    description->deleter = free_description;
    if (py_check(braze_value_from_dlpack(description, &value)))
        return py_handle_new('v', value, capsule);
    free(description);
    return NULL;
}

PyObject *py_borrow(PyObject *producer, PyObject *streams) {
    void *stream = NULL;
    bool is_ours = Py_IS_TYPE(producer, (PyTypeObject *)py.DeviceTensor);
    PyObject *capsule = is_ours ? capsule_of_ours(producer) : capsule_by_exchange(producer, &stream);
    if (!capsule && !is_ours)
        capsule = capsule_by_protocol(producer);
    if (!capsule)
        return NULL;
    PyObject *handle = from_capsule(capsule, stream, streams), *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_DECREF(capsule);
    PyErr_Restore(type, value, traceback);
    return handle;
}

/* One of our tensors with a consumer. */
typedef struct loan {
    dl_managed versioned;
    dl_old_managed old;
    dl_managed *shared; /* keeps `value` alive */
    braze_value *value;
    void *stream;           /* the consumer's */
    PyObject *stream_owner; /* may be NULL */
} loan;

/* From any thread, with or without the GIL, and even after Python has ended. */
static void end_loan(loan *l) {
    braze_value_reuse_after(l->value, l->stream); /* after a failure the memory is not reused at all */
    l->shared->deleter(l->shared);
    if (l->stream_owner && Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(l->stream_owner);
        PyGILState_Release(state);
    }
    free(l);
}

static void end_versioned_loan(dl_managed *managed) { end_loan(managed->manager); }
static void end_old_loan(dl_old_managed *managed) { end_loan(managed->manager); }

PyObject *py_lend(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *handle, *stream_owner;
    unsigned long long stream;
    int is_versioned, is_copied;
    if (!PyArg_ParseTuple(arguments, "OKOpp", &handle, &stream, &stream_owner, &is_versioned, &is_copied))
        return NULL;
    dl_managed *shared;
    braze_value *value = py_handle_pointer(handle, 'v');
    if (!value || !py_check(braze_value_to_dlpack(value, &shared)))
        return NULL;
    loan *l = malloc(sizeof *l);
    if (!l) {
        shared->deleter(shared);
        return PyErr_NoMemory();
    }
    *l = (loan){
        {shared->major, shared->minor, l, end_versioned_loan, shared->flags | (is_copied ? DL_IS_COPIED : 0),
         shared->tensor},
        {shared->tensor, l, end_old_loan},
        shared,
        value,
        (void *)(uintptr_t)stream,
        stream_owner == Py_None ? NULL : Py_NewRef(stream_owner),
    };
    if (is_versioned)
        return capsule_of(&l->versioned);
    PyObject *capsule = PyCapsule_New(&l->old, old_name, destroy_capsule);
    if (!capsule)
        end_loan(l);
    return capsule;
}

PyObject *py_device_of(PyObject *module, PyObject *handle) {
    (void)module;
    dl_managed *shared;
    braze_value *value = py_handle_pointer(handle, 'v');
    if (!value || !py_check(braze_value_to_dlpack(value, &shared)))
        return NULL;
    PyObject *device = Py_BuildValue("(ii)", shared->tensor.device_type, shared->tensor.device_index);
    shared->deleter(shared);
    return device;
}
