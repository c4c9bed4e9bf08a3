/* What the library calls back: operators that are written in Python, and the printer of reports. */
#include "python/extension.h"

/* A host value that shares nothing with `value`, or NULL. So neither side can outlive the other's memory. */
static braze_value *copy_of(const braze_value *value, void *stream) { // NOLINT(misc-no-recursion)
    braze_value *copy = NULL;
    if (braze_value_kind(value) == BRAZE_TENSOR) {
        if (py_check(braze_value_create("cpu", braze_value_dtype(value), braze_value_rank(value),
                                        braze_value_dims(value), &copy)) &&
            py_check(braze_value_assign(copy, value, stream)))
            return copy;
        braze_value_free(copy);
        return NULL;
    }
    size_t count = 0, made = 0;
    while (braze_value_item(value, count))
        count++;
    braze_value **items = PyMem_Calloc(count + 1, sizeof(braze_value *));
    while (items && made < count && (items[made] = copy_of(braze_value_item(value, made), stream)))
        made++;
    if (!items)
        PyErr_NoMemory();
    else if (made == count)
        py_check(braze_value_group(braze_value_kind(value), count, items, &copy));
    while (made)
        braze_value_free(items[--made]);
    PyMem_Free(items);
    return copy;
}

static PyObject *object_of(const braze_value *value) {
    braze_value *copy = copy_of(value, NULL); /* of NULL it is an empty optional, and so None */
    PyObject *handle = copy ? py_handle_new('v', copy, NULL) : NULL;
    PyObject *object = handle ? py_from_value(handle) : NULL;
    Py_XDECREF(handle);
    return object;
}

static PyObject *call_operator(PyObject *function, const braze_node *node, braze_value *const *inputs) {
    PyObject *arguments = PyList_New(0), *attributes = arguments ? PyDict_New() : NULL;
    bool done = attributes != NULL;
    for (size_t i = 0; done && i < braze_node_input_count(node); i++) {
        PyObject *object = object_of(inputs[i]);
        done = object && PyList_Append(arguments, object) == 0;
        Py_XDECREF(object);
    }
    braze_value *value;
    const char *name;
    for (size_t i = 0; done && (name = braze_node_attribute(node, i, &value)); i++) {
        PyObject *object = object_of(value);
        done = object && PyDict_SetItemString(attributes, name, object) == 0;
        Py_XDECREF(object);
    }
    PyObject *results =
        done ? PyObject_CallFunction(function, "OOn", arguments, attributes, (Py_ssize_t)braze_node_output_count(node))
             : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(attributes);
    return results;
}

static braze_value *value_of(PyObject *data) {
    PyObject *streams = data ? PySet_New(NULL) : NULL;
    PyObject *handle = streams ? py_to_value(data, Py_None, streams) : NULL;
    PyObject *stream = handle && PySet_Size(streams) ? PySet_Pop(streams) : NULL;
    braze_value *value = handle ? copy_of(py_value_of(handle), stream ? PyLong_AsVoidPtr(stream) : NULL) : NULL;
    Py_XDECREF(stream);
    Py_XDECREF(handle);
    Py_XDECREF(streams);
    return value;
}

/* What the function raises stays set on the thread until py_check finds it. */
const char *py_operator(void *function, const braze_node *node, braze_value *const *inputs, braze_value **outputs) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *results = PyErr_Occurred() ? NULL : call_operator(function, node, inputs);
    bool done = results != NULL;
    for (size_t i = 0; done && i < braze_node_output_count(node); i++)
        done = (outputs[i] = value_of(PyTuple_GetItem(results, (Py_ssize_t)i))) != NULL;
    Py_XDECREF(results);
    PyGILState_Release(state);
    return done ? NULL : "its Python function raised an exception";
}

/* It takes no GIL, since the library may hold a lock meanwhile. */
void py_print(void *printed, braze_text_kind kind, const char *text) {
    py_printed *p = printed;
    size_t size = strlen(text) + 2;
    char *bytes = kind == BRAZE_PROGRESS ? NULL : realloc(p->bytes, p->size + size);
    p->is_cut |= !bytes && kind != BRAZE_PROGRESS;
    if (!bytes)
        return;
    bytes[p->size] = kind == BRAZE_NOTE ? 'N' : 'R';
    memcpy(bytes + p->size + 1, text, size - 1);
    p->bytes = bytes;
    p->size += size;
}

braze_status py_deliver(braze_status status, py_printed *printed, PyObject *list) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (printed->is_cut && !PyErr_Occurred())
        PyErr_NoMemory();
    for (size_t at = 0, size; at < printed->size && !PyErr_Occurred(); at += size + 1) {
        PyObject *piece = py_text(printed->bytes + at, size = strlen(printed->bytes + at));
        if (piece)
            PyList_Append(list, piece);
        Py_XDECREF(piece);
    }
    PyGILState_Release(state);
    free(printed->bytes);
    return status;
}
