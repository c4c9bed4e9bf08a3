/* The Python extension, braze._braze. It keeps to Python's stable ABI and to braze.h, and reaches NumPy through the
 * array interface, so one binary serves every version of both. python/braze/_braze.pyi has its types.
 *
 * As in Python's own C API, a function that fails sets an exception, and gives NULL or false. */
#ifndef BZ_PYTHON_EXTENSION_H
#define BZ_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <braze.h>
#include <stdbool.h>

/* The objects of braze.h that a Handle may own: the letter of each in calls.c, and its name in `braze_NAME_free`. */
#define PY_HANDLE_KINDS(X) \
    X('o', options)        \
    X('m', model)          \
    X('c', context)        \
    X('t', trainer)        \
    X('w', workspace)      \
    X('j', job)            \
    X('g', graph)          \
    X('v', value)

typedef struct py_handle {
    PyObject ob_base;
    char kind;
    bool is_item;    /* of the value in `kept`, which frees it */
    bool is_running; /* a context, a trainer or a workspace that is in a call */
    void *pointer;
    PyObject *kept; /* what the object borrows */
    PyObject *weak_references;
} py_handle;

/* What the package hands over through `connect`, by these names; python/braze/_values.py describes them. */
#define PY_HOOKS(X) X(DeviceTensor) X(ndarray) X(generic) X(asarray) X(empty) X(dtypes) X(type_numbers) X(normalise)
/* Names that are looked up in every run. */
#define PY_NAMES(X) X(dtype) X(__array_struct__) X(__dlpack__) X(__dlpack_c_exchange_api__) X(_value)

#define PY_FIELD(name) PyObject *name;
extern struct py_globals {
    PyObject *Handle, *Error, *NoDeviceError, *CancelledError;
    PY_HOOKS(PY_FIELD)
    struct {
        PY_NAMES(PY_FIELD)
    } names;
} py;

/* Py_RETURN_NONE, as the headers of Python 3.12 define it, is wrong for older versions. */
static inline PyObject *py_none(void) { return Py_NewRef(Py_None); }

/* module.c */
/* False after a failure, whose exception has it as `_status`, and after a signal handler has raised during the call. */
bool py_check(braze_status status);
/* Sets braze.Error, with the formats of PyErr_Format. Gives NULL. */
PyObject *py_fail(const char *format, ...);
/* The same for a message about `found`'s type, for which `format` has one %U. */
PyObject *py_fail_type(const char *format, PyObject *found);
/* The UTF-8 of a str, with lone surrogates as the bytes that they stand for, or the content of a bytes. It lives as
 * long as `text` and the list `*kept`, which is made if it is needed. With no `size`, the text must hold no NUL. */
const char *py_utf8(PyObject *text, Py_ssize_t *size, PyObject **kept);
PyObject *py_text(const char *bytes, size_t size);
/* For braze_context_watch: runs Python's signal handlers, and stops the run if one raises. */
int py_should_stop(void *unused);

/* handle.c */
extern PyType_Spec py_handle_spec;
/* Owns `pointer`, and frees it if this fails. `kept` may be NULL. */
PyObject *py_handle_new(char kind, void *pointer, PyObject *kept);
/* A handle for `value`, which is that of the handle `owner` or one of its items. */
PyObject *py_handle_within(PyObject *owner, braze_value *value);
void *py_handle_pointer(PyObject *object, char kind);
/* Sets `is_running`, or fails if it is set. */
bool py_handle_enter(py_handle *handle);
static inline braze_value *py_value_of(PyObject *handle) { return ((py_handle *)handle)->pointer; }

/* calls.c */
bool py_add_calls(PyObject *module);

/* callbacks.c */
/* Its state is a callable that takes a list of inputs, a dict of attributes and the number of outputs, and gives a
 * tuple. */
braze_operator py_operator;
/* The state of py_print, which starts as zeros. Each piece has R (report) or N (note) before it, and a NUL after it. */
typedef struct py_printed {
    char *bytes;
    size_t size;
    bool is_cut; /* for want of memory */
} py_printed;
braze_printer py_print;
/* Appends the pieces to `list`, frees them, and passes `status` on. It takes the GIL itself. */
braze_status py_deliver(braze_status status, py_printed *printed, PyObject *list);

/* inputs.c */
/* A handle for the value of `data`. Python's numbers take the type named by `declared`, which may be None. For each
 * tensor on a GPU, the address of the stream that must be followed before it is read goes into the set `streams`. */
PyObject *py_to_value(PyObject *data, PyObject *declared, PyObject *streams);
/* The same, with the input's name in any error. */
PyObject *py_input_value(PyObject *name, PyObject *data, PyObject *declared, PyObject *streams);

/* outputs.c */
/* Arrays, DeviceTensors, lists, dicts or None for the value of a handle. */
PyObject *py_from_value(PyObject *handle);
/* The getter of a Handle's __array_struct__. */
PyObject *py_array_struct(PyObject *handle, void *unused);

/* dlpack.c */
/* As py_to_value, for an object with __dlpack__. None if it is on the host and strided, and so needs a copy. */
PyObject *py_borrow(PyObject *producer, PyObject *streams);
PyObject *py_lend(PyObject *module, PyObject *arguments);
PyObject *py_device_of(PyObject *module, PyObject *handle);

/* run.c */
PyObject *py_are_arrays(PyObject *module, PyObject *inputs);
PyObject *py_run(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* What the capsule of an __array_struct__ points to: NumPy's PyArrayInterface. */
typedef struct py_array {
    int two, rank;
    char type_kind;
    int item_size, flags;
    Py_intptr_t *shape, *strides;
    void *data;
    PyObject *dtype; /* with PY_ARRAY_HAS_DTYPE */
} py_array;
enum {
    PY_ARRAY_ROW_MAJOR = 0x1,
    PY_ARRAY_ALIGNED = 0x100,
    PY_ARRAY_NATIVE = 0x200,
    PY_ARRAY_WRITABLE = 0x400,
    PY_ARRAY_HAS_DTYPE = 0x800,
    PY_ARRAY_PLAIN = PY_ARRAY_ROW_MAJOR | PY_ARRAY_ALIGNED | PY_ARRAY_NATIVE,
    PY_ARRAY_MAX_RANK = 64,
};
/* In inputs.c. Gives the capsule, which keeps the array and `*view` alive. */
PyObject *py_view_array(PyObject *array, py_array **view);

#endif
