/* Python objects as values. Numbers and the bytes of strings are read where they are. What is unusual goes through the
 * package's `normalise` first. */
#include "python/extension.h"

PyObject *py_view_array(PyObject *array, py_array **view) {
    PyObject *capsule = PyObject_GetAttr(array, py.names.__array_struct__);
    if (capsule && !(*view = PyCapsule_GetPointer(capsule, NULL)))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *wrap(braze_dtype type, const py_array *view, const void *data, PyObject *kept) {
    int64_t dims[PY_ARRAY_MAX_RANK];
    braze_value *value;
    if (view->rank > PY_ARRAY_MAX_RANK)
        return py_fail("an array has %d dimensions", view->rank);
    for (int axis = 0; axis < view->rank; axis++)
        dims[axis] = view->shape[axis];
    return py_check(braze_value_wrap(type, (size_t)view->rank, dims, data, &value)) ? py_handle_new('v', value, kept)
                                                                                    : NULL;
}

/* The items go into a list of our own, since another thread may change an array of objects during the run. */
static PyObject *from_strings(PyObject *array, const py_array *view) {
    PyObject *plain = PyObject_CallFunctionObjArgs(py.asarray, array, NULL);
    PyObject *flat = plain ? PyObject_CallMethod(plain, "ravel", NULL) : NULL;
    PyObject *kept = flat ? PyObject_CallMethod(flat, "tolist", NULL) : NULL;
    Py_ssize_t count = kept ? PyList_Size(kept) : 0;
    PyObject *memory = kept ? PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(braze_string)) : NULL;
    bool done = memory && PyList_Append(kept, memory) == 0;
    braze_string *strings = done ? (braze_string *)PyByteArray_AsString(memory) : NULL;
    for (Py_ssize_t i = 0, size = 0; done && i < count; i++) {
        PyObject *item = PyList_GetItem(kept, i);
        const char *bytes = NULL;
        if (PyUnicode_Check(item) || PyBytes_Check(item))
            bytes = py_utf8(item, &size, &kept);
        else
            py_fail_type("an array of objects holds %U; expected str or bytes", item);
        strings[i] = (braze_string){bytes, (size_t)size};
        done = bytes != NULL;
    }
    PyObject *handle = done ? wrap(BRAZE_STRING, view, strings, kept) : NULL;
    Py_XDECREF(memory);
    Py_XDECREF(kept);
    Py_XDECREF(flat);
    Py_XDECREF(plain);
    return handle;
}

static braze_dtype type_of(PyObject *array) {
    PyObject *dtype = PyObject_GetAttr(array, py.names.dtype);
    PyObject *number = dtype ? PyObject_GetItem(py.type_numbers, dtype) : NULL;
    braze_dtype type = number ? (braze_dtype)PyLong_AsLong(number) : BRAZE_NO_TYPE;
    Py_XDECREF(number);
    Py_XDECREF(dtype);
    return type;
}

/* None if the library cannot read it as it is. */
static PyObject *from_array(PyObject *array) {
    py_array *view;
    braze_dtype type = type_of(array);
    PyObject *capsule = type ? py_view_array(array, &view) : NULL;
    if (!capsule)
        return NULL;
    PyObject *handle = type == BRAZE_STRING                               ? from_strings(array, view)
                       : (view->flags & PY_ARRAY_PLAIN) == PY_ARRAY_PLAIN ? wrap(type, view, view->data, array)
                                                                          : py_none();
    Py_DECREF(capsule);
    return handle;
}

static PyObject *from_items(braze_kind kind, PyObject *items, PyObject *declared, PyObject *streams) {
    if (Py_EnterRecursiveCall(" in a sequence"))
        return NULL;
    PyObject *handles = items ? PySequence_List(items) : PyList_New(0);
    Py_ssize_t count = handles ? PyList_Size(handles) : 0;
    braze_value **values = handles ? PyMem_Malloc((size_t)count * sizeof *values) : NULL, *group = NULL;
    bool done = values || (handles && PyErr_NoMemory());
    for (Py_ssize_t i = 0; done && i < count; i++) {
        PyObject *handle = py_to_value(PyList_GetItem(handles, i), declared, streams);
        done = handle && PyList_SetItem(handles, i, handle) == 0;
        values[i] = done ? py_value_of(handle) : NULL;
    }
    done = done && py_check(braze_value_group(kind, (size_t)count, values, &group));
    PyObject *result = done ? py_handle_new('v', group, handles) : NULL;
    PyMem_Free(values);
    Py_XDECREF(handles);
    Py_LeaveRecursiveCall();
    return result;
}

static bool is_a(PyObject *data, PyObject *type) { return PyObject_TypeCheck(data, (PyTypeObject *)type); }

/* None for what needs `normalise`. */
static PyObject *from_usual(PyObject *data, PyObject *declared, PyObject *streams) {
    if (is_a(data, py.ndarray))
        return from_array(data);
    if (is_a(data, py.Handle))
        return py_handle_pointer(data, 'v') ? Py_NewRef(data) : NULL;
    if (data == Py_None)
        return from_items(BRAZE_NONE, NULL, declared, streams);
    if (!is_a(data, py.generic) && PyObject_HasAttr(data, py.names.__dlpack__))
        return py_borrow(data, streams);
    if (PyList_Check(data) || PyTuple_Check(data))
        return from_items(BRAZE_SEQUENCE, data, declared, streams);
    return py_none();
}

PyObject *py_to_value(PyObject *data, PyObject *declared, PyObject *streams) {
    PyObject *handle = from_usual(data, declared, streams);
    if (handle != Py_None)
        return handle;
    Py_DECREF(handle);
    PyObject *plain = PyObject_CallFunctionObjArgs(py.normalise, data, declared, NULL);
    if (!plain)
        return NULL;
    handle = PyTuple_Check(plain) ? from_items(BRAZE_MAP, plain, declared, streams) : from_array(plain);
    Py_DECREF(plain);
    if (handle != Py_None)
        return handle;
    Py_DECREF(handle);
    return py_fail_type("a %U cannot be laid out in row-major order", data);
}

PyObject *py_input_value(PyObject *name, PyObject *data, PyObject *declared, PyObject *streams) {
    PyObject *handle = py_to_value(data, declared, streams);
    if (handle)
        return handle;
    PyObject *const about_the_data[] = {py.Error, PyExc_BufferError, PyExc_OverflowError, PyExc_RuntimeError,
                                        PyExc_ValueError};
    for (size_t i = 0; i < sizeof about_the_data / sizeof *about_the_data; i++) {
        if (!PyErr_ExceptionMatches(about_the_data[i]))
            continue;
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        py_fail("input \"%S\": %S", name, error);
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
        break;
    }
    return NULL;
}
