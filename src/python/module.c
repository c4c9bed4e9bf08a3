/* The module itself, with its errors, its text and its signals. */
#include "python/extension.h"

#include <stdatomic.h>

struct py_globals py;
static atomic_ulong main_thread;

bool py_check(braze_status status) {
    if (PyErr_Occurred())
        return false;
    if (status == BRAZE_OK)
        return true;
    PyObject *kind = status == BRAZE_NO_DEVICE   ? py.NoDeviceError
                     : status == BRAZE_CANCELLED ? py.CancelledError
                                                 : py.Error;
    PyObject *error = PyObject_CallFunction(kind, "N", PyUnicode_FromFormat("%s", braze_last_error()));
    PyObject *number = error ? PyLong_FromLong(status) : NULL;
    if (number && PyObject_SetAttrString(error, "_status", number) == 0)
        PyErr_SetObject(kind, error);
    Py_XDECREF(number);
    Py_XDECREF(error);
    return false;
}

PyObject *py_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(py.Error, format, arguments);
    va_end(arguments);
    return NULL;
}

PyObject *py_fail_type(const char *format, PyObject *found) {
    PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(found), "__name__");
    if (name)
        py_fail(format, name);
    Py_XDECREF(name);
    return NULL;
}

static const char *escaped_utf8(PyObject *text, Py_ssize_t *size, PyObject **kept) {
    char *bytes = NULL;
    PyErr_Clear();
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape");
    if (encoded && (*kept || (*kept = PyList_New(0))) && PyList_Append(*kept, encoded) == 0)
        PyBytes_AsStringAndSize(encoded, &bytes, size);
    Py_XDECREF(encoded);
    return bytes;
}

const char *py_utf8(PyObject *text, Py_ssize_t *size, PyObject **kept) {
    const char *bytes = NULL;
    Py_ssize_t length = 0;
    if (PyUnicode_Check(text)) {
        if (!(bytes = PyUnicode_AsUTF8AndSize(text, &length)))
            bytes = escaped_utf8(text, &length, kept);
    } else if (PyBytes_Check(text)) {
        bytes = PyBytes_AsString(text);
        length = PyBytes_Size(text);
    } else {
        py_fail_type("found %U; expected str or bytes", text);
    }
    if (size) {
        *size = length;
    } else if (bytes && strlen(bytes) != (size_t)length) {
        py_fail("%R holds a NUL character", text);
        return NULL;
    }
    return bytes;
}

PyObject *py_text(const char *bytes, size_t size) {
    return PyUnicode_DecodeUTF8(size ? bytes : "", (Py_ssize_t)size, "surrogateescape");
}

/* Handlers run only on the main thread, so the others need not queue for the GIL. What a handler raises stays set on
 * the thread until py_check finds it. */
int py_should_stop(void *unused) {
    (void)unused;
    if (PyThread_get_thread_ident() != atomic_load(&main_thread))
        return 0;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals();
    PyGILState_Release(state);
    return has_raised;
}

static PyObject *set_main_thread(PyObject *module, PyObject *ident) {
    (void)module;
    atomic_store(&main_thread, PyLong_AsUnsignedLong(ident));
    return PyErr_Occurred() ? NULL : py_none();
}

static PyObject *connect_hooks(PyObject *module, PyObject *hooks) {
    (void)module;
#define HOOK(name) (py.name = PyMapping_GetItemString(hooks, #name)) &&
    bool done = PY_HOOKS(HOOK) true;
    return done ? py_none() : NULL;
}

static PyObject *input_value(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *name, *data, *declared, *streams;
    if (!PyArg_ParseTuple(arguments, "OOOO!", &name, &data, &declared, &PySet_Type, &streams))
        return NULL;
    return py_input_value(name, data, declared, streams);
}

static PyObject *from_value(PyObject *module, PyObject *handle) {
    (void)module;
    return py_handle_pointer(handle, 'v') ? py_from_value(handle) : NULL;
}

/* What is more than one call of braze.h. calls.c has the rest. */
static PyMethodDef functions[] = {
    {"connect", connect_hooks, METH_O},
    {"set_main_thread", set_main_thread, METH_O},
    {"input_value", input_value, METH_VARARGS},
    {"from_value", from_value, METH_O},
    {"device_of", py_device_of, METH_O},
    {"lend", py_lend, METH_VARARGS},
    {"are_arrays", py_are_arrays, METH_O},
    {"run", (PyCFunction)(void (*)(void))py_run, METH_FASTCALL},
    {0},
};

static bool add_error(PyObject *module, PyObject **error, const char *name, PyObject *base, const char *description) {
    *error = PyErr_NewExceptionWithDoc(name, description, base, NULL);
    return *error && PyModule_AddObjectRef(module, strrchr(name, '.') + 1, *error) == 0;
}

static bool fill(PyObject *module) {
#define NAME(name) (py.names.name = PyUnicode_InternFromString(#name)) &&
#define CONSTANT(name) (PyModule_AddIntConstant(module, #name, BRAZE_##name) == 0)
    bool has_names = PY_NAMES(NAME) true;
    return has_names && (py.Handle = PyType_FromSpec(&py_handle_spec)) &&
           PyModule_AddObjectRef(module, "Handle", py.Handle) == 0 &&
           add_error(module, &py.Error, "braze.Error", NULL,
                     "Any failure of Braze. The message says what was found and what was expected.") &&
           add_error(module, &py.NoDeviceError, "braze._braze.NoDeviceError", py.Error,
                     "The device, or a library that it needs, is missing.") &&
           add_error(module, &py.CancelledError, "braze.CancelledError", py.Error,
                     "A run was stopped by `Model.cancel`, or by its time limit.") &&
           CONSTANT(ON_HOST) && CONSTANT(ON_DEVICE) && CONSTANT(TENSOR) && CONSTANT(SEQUENCE) && CONSTANT(MAP) &&
           CONSTANT(NONE) && CONSTANT(STRING) && CONSTANT(BAD_FILE) && CONSTANT(BAD_MODEL) && CONSTANT(BAD_INPUT) &&
           CONSTANT(BAD_ARGUMENT) && CONSTANT(UNSUPPORTED) && CONSTANT(DEVICE_FAILED) && py_add_calls(module);
}

__attribute__((visibility("default"))) PyObject *PyInit__braze(void);

PyObject *PyInit__braze(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "braze._braze", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
