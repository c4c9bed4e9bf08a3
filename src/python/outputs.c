/* Values as Python objects. */
#include "python/extension.h"

/* Up to here a copy is as quick as sharing, and lets the next run have the same memory. */
enum { SMALL_BYTES = 1 << 14 };

static size_t count_of(const braze_value *value) {
    size_t count = 1;
    for (size_t axis = 0; axis < braze_value_rank(value); axis++)
        count *= (size_t)braze_value_dims(value)[axis];
    return count;
}

/* The value's NumPy dtype, which the package keeps alive, and the size of an element. */
static PyObject *dtype_of(const braze_value *value, size_t *size) {
    static struct {
        PyObject *dtype;
        size_t size;
    } known[64];
    braze_dtype type = braze_value_dtype(value);
    if ((size_t)type >= sizeof known / sizeof *known)
        return py_fail("element type %d has no NumPy type", (int)type);
    if (!known[type].dtype) {
        PyObject *dtype = PyObject_CallFunction(py.dtypes, "i", (int)type);
        PyObject *bytes = dtype ? PyObject_GetAttrString(dtype, "itemsize") : NULL;
        if (!bytes) {
            Py_XDECREF(dtype);
            return NULL;
        }
        known[type].size = PyLong_AsSize_t(bytes);
        known[type].dtype = dtype;
        Py_DECREF(bytes);
    }
    *size = known[type].size;
    return known[type].dtype;
}

static void free_view(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, NULL)); }

/* NumPy keeps the handle for as long as an array uses the memory. */
PyObject *py_array_struct(PyObject *handle, void *unused) {
    (void)unused;
    const braze_value *value = ((py_handle *)handle)->kind == 'v' ? py_value_of(handle) : NULL;
    if (braze_value_kind(value) != BRAZE_TENSOR || braze_value_dtype(value) == BRAZE_STRING ||
        braze_value_place(value) != BRAZE_ON_HOST)
        return PyErr_Format(PyExc_AttributeError, "only numbers on the host are an array");
    size_t size = 0, rank = braze_value_rank(value);
    PyObject *dtype = dtype_of(value, &size);
    if (!dtype)
        return NULL;
    py_array *view = PyMem_Malloc(sizeof *view + rank * sizeof(Py_intptr_t));
    if (!view)
        return PyErr_NoMemory();
    *view = (py_array){2,
                       (int)rank,
                       'V',
                       (int)size,
                       PY_ARRAY_PLAIN | PY_ARRAY_WRITABLE | PY_ARRAY_HAS_DTYPE,
                       .shape = (Py_intptr_t *)(view + 1),
                       .data = (void *)braze_value_data(value),
                       .dtype = dtype};
    for (size_t axis = 0; axis < rank; axis++)
        view->shape[axis] = (Py_intptr_t)braze_value_dims(value)[axis];
    PyObject *capsule = PyCapsule_New(view, NULL, free_view);
    if (!capsule)
        PyMem_Free(view);
    return capsule;
}

/* An array like `value`, and the address of its elements. */
static PyObject *empty_like(const braze_value *value, PyObject *dtype, void **data) {
    PyObject *shape = PyTuple_New((Py_ssize_t)braze_value_rank(value));
    for (size_t axis = 0; shape && axis < braze_value_rank(value); axis++) {
        PyObject *extent = PyLong_FromLongLong(braze_value_dims(value)[axis]);
        if (!extent || PyTuple_SetItem(shape, (Py_ssize_t)axis, extent))
            Py_CLEAR(shape);
    }
    py_array *view;
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(py.empty, shape, dtype, NULL) : NULL;
    PyObject *capsule = array ? py_view_array(array, &view) : NULL;
    if (capsule)
        *data = view->data;
    else
        Py_CLEAR(array);
    Py_XDECREF(capsule);
    Py_XDECREF(shape);
    return array;
}

static bool fill_strings(PyObject **items, const braze_string *strings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        PyObject *text = py_text(strings[i].bytes, strings[i].size);
        if (!text)
            return false;
        Py_XDECREF(items[i]);
        items[i] = text;
    }
    return true;
}

static PyObject *call_on_handle(PyObject *function, PyObject *owner, braze_value *value) {
    PyObject *handle = py_handle_within(owner, value);
    PyObject *result = handle ? PyObject_CallFunctionObjArgs(function, handle, NULL) : NULL;
    Py_XDECREF(handle);
    return result;
}

static PyObject *to_array(PyObject *owner, braze_value *value) {
    size_t size = 0, count = count_of(value);
    bool is_text = braze_value_dtype(value) == BRAZE_STRING;
    PyObject *dtype = dtype_of(value, &size);
    if (!dtype)
        return NULL;
    if (!is_text && count * size > SMALL_BYTES)
        return call_on_handle(py.asarray, owner, value);
    void *data;
    PyObject *array = empty_like(value, dtype, &data);
    if (array && count && !is_text)
        memcpy(data, braze_value_data(value), count * size);
    if (array && is_text && !fill_strings(data, braze_value_data(value), count))
        Py_CLEAR(array);
    return array;
}

static PyObject *element(const braze_value *value, size_t index) {
    const void *data = braze_value_data(value);
    switch (braze_value_dtype(value)) {
    case BRAZE_FLOAT32: return PyFloat_FromDouble(((const float *)data)[index]);
    case BRAZE_INT64: return PyLong_FromLongLong(((const int64_t *)data)[index]);
    default: return py_text(((const braze_string *)data)[index].bytes, ((const braze_string *)data)[index].size);
    }
}

static PyObject *list_by_numpy(PyObject *owner, braze_value *value) {
    braze_value *copy = NULL;
    if (braze_value_place(value) == BRAZE_ON_DEVICE && !py_check(braze_value_copy(value, BRAZE_ON_HOST, NULL, &copy)))
        return NULL;
    PyObject *handle = copy ? py_handle_new('v', copy, NULL) : py_handle_within(owner, value);
    PyObject *array = handle ? to_array(handle, py_value_of(handle)) : NULL;
    PyObject *flat = array ? PyObject_CallMethod(array, "ravel", NULL) : NULL;
    PyObject *list = flat ? PyObject_CallMethod(flat, "tolist", NULL) : NULL;
    Py_XDECREF(flat);
    Py_XDECREF(array);
    Py_XDECREF(handle);
    return list;
}

/* The keys or the values of a map. */
static PyObject *to_list(PyObject *owner, braze_value *value) {
    braze_dtype type = braze_value_dtype(value);
    if (braze_value_place(value) != BRAZE_ON_HOST ||
        (type != BRAZE_FLOAT32 && type != BRAZE_INT64 && type != BRAZE_STRING))
        return list_by_numpy(owner, value);
    size_t count = count_of(value);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = element(value, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item))
            Py_CLEAR(list);
    }
    return list;
}

/* The rows of a ZipMap have the same keys, which are converted once. */
typedef struct last_keys {
    const braze_value *value;
    PyObject *list;
    PyObject *blank; /* a dict of them, whose copies need not grow */
} last_keys;

static bool are_same_keys(const braze_value *a, const braze_value *b) {
    if (a == b)
        return true;
    size_t count = count_of(b);
    if (!a || braze_value_dtype(a) != braze_value_dtype(b) || count_of(a) != count ||
        braze_value_place(a) != BRAZE_ON_HOST || braze_value_place(b) != BRAZE_ON_HOST)
        return false;
    if (braze_value_dtype(a) == BRAZE_INT64)
        return !count || memcmp(braze_value_data(a), braze_value_data(b), count * sizeof(int64_t)) == 0;
    const braze_string *left = braze_value_data(a), *right = braze_value_data(b);
    bool same = braze_value_dtype(a) == BRAZE_STRING;
    for (size_t i = 0; same && i < count; i++)
        same = left[i].size == right[i].size &&
               (!left[i].size || memcmp(left[i].bytes, right[i].bytes, left[i].size) == 0);
    return same;
}

static bool learn_keys(PyObject *owner, braze_value *keys, last_keys *last) {
    Py_XDECREF(last->list);
    Py_XDECREF(last->blank);
    *last = (last_keys){keys, to_list(owner, keys)};
    last->blank = last->list ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; last->blank && i < PyList_Size(last->list); i++)
        if (PyDict_SetItem(last->blank, PyList_GetItem(last->list, i), Py_None))
            Py_CLEAR(last->blank);
    return last->blank != NULL;
}

static PyObject *to_dict(PyObject *owner, const braze_value *map, last_keys *last) {
    braze_value *keys = braze_value_item(map, 0), *items = braze_value_item(map, 1);
    if ((!last->blank || !are_same_keys(last->value, keys)) && !learn_keys(owner, keys, last))
        return NULL;
    bool are_floats = braze_value_dtype(items) == BRAZE_FLOAT32 && braze_value_place(items) == BRAZE_ON_HOST;
    const float *floats = are_floats ? braze_value_data(items) : NULL;
    PyObject *values = floats ? NULL : to_list(owner, items),
             *dict = floats || values ? PyDict_Copy(last->blank) : NULL;
    for (Py_ssize_t i = 0, count = PyList_Size(last->list); dict && i < count; i++) {
        PyObject *item = floats ? PyFloat_FromDouble(floats[i]) : PySequence_GetItem(values, i);
        if (!item || PyDict_SetItem(dict, PyList_GetItem(last->list, i), item))
            Py_CLEAR(dict);
        Py_XDECREF(item);
    }
    Py_XDECREF(values);
    return dict;
}

static PyObject *convert(PyObject *owner, braze_value *value, last_keys *last) {
    switch (braze_value_kind(value)) {
    case BRAZE_TENSOR:
        return braze_value_place(value) == BRAZE_ON_HOST ? to_array(owner, value)
                                                         : call_on_handle(py.DeviceTensor, owner, value);
    case BRAZE_MAP: return to_dict(owner, value, last);
    case BRAZE_NONE: return py_none();
    case BRAZE_SEQUENCE: break;
    }
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && braze_value_item(value, i); i++) {
        PyObject *item = convert(owner, braze_value_item(value, i), last);
        if (!item || PyList_Append(list, item))
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

PyObject *py_from_value(PyObject *handle) {
    last_keys last = {0};
    PyObject *result = convert(handle, py_value_of(handle), &last);
    Py_XDECREF(last.list);
    Py_XDECREF(last.blank);
    return result;
}
