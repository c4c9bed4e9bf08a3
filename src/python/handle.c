/* Handle: the one Python type of the extension. It owns an object of braze.h, and whatever that object borrows. */
#include "python/extension.h"

#include <structmember.h>

static void free_object(char kind, void *pointer) {
    /* The others may wait for a GPU or for threads. A value is freed too often for the GIL to change hands. */
    PyThreadState *state = kind == 'v' ? NULL : PyEval_SaveThread();
#define FREE(letter, name) \
    case letter: braze_##name##_free(pointer); break;
    switch (kind) { PY_HANDLE_KINDS(FREE) }
    if (state)
        PyEval_RestoreThread(state);
}

static PyObject *make(char kind, void *pointer, PyObject *kept, bool is_item) {
    py_handle *handle = (py_handle *)PyType_GenericAlloc((PyTypeObject *)py.Handle, 0);
    if (handle)
        *handle = (py_handle){handle->ob_base, kind, is_item, .pointer = pointer, .kept = Py_XNewRef(kept)};
    return (PyObject *)handle;
}

PyObject *py_handle_new(char kind, void *pointer, PyObject *kept) {
    PyObject *handle = make(kind, pointer, kept, false);
    if (!handle)
        free_object(kind, pointer);
    return handle;
}

PyObject *py_handle_within(PyObject *owner, braze_value *value) {
    return value == py_value_of(owner) ? Py_NewRef(owner) : make('v', value, owner, true);
}

void *py_handle_pointer(PyObject *object, char kind) {
    if (Py_IS_TYPE(object, (PyTypeObject *)py.Handle) && ((py_handle *)object)->kind == kind)
        return ((py_handle *)object)->pointer;
    PyErr_Format(PyExc_TypeError, "found %R; expected a handle of kind '%c'", object, kind);
    return NULL;
}

bool py_handle_enter(py_handle *handle) {
    if (handle->is_running)
        return py_fail("it is running on this thread already; a signal handler should raise, or set a flag") != NULL;
    return handle->is_running = true;
}

static void destroy(PyObject *self) {
    py_handle *handle = (py_handle *)self;
    /* What is kept may be another library's capsule, with a destructor that loses a pending exception. */
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (handle->weak_references)
        PyObject_ClearWeakRefs(self);
    if (!handle->is_item)
        free_object(handle->kind, handle->pointer);
    Py_XDECREF(handle->kept);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(self);
    Py_DECREF(py.Handle);
}

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(py_handle, weak_references), READONLY},
    {"kept", T_OBJECT, offsetof(py_handle, kept)},
    {0},
};
static PyGetSetDef properties[] = {{"__array_struct__", py_array_struct}, {0}};
static PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_members, members}, {Py_tp_getset, properties}, {0}};
PyType_Spec py_handle_spec = {"braze._braze.Handle", sizeof(py_handle), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
