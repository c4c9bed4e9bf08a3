/* A whole run in one call: binding the inputs, running without the GIL, and converting the outputs. */
#include "python/extension.h"

/* An input or an output. */
typedef struct port {
    PyObject *name;
    const char *key;
    PyObject *object;   /* of an input: its data, then its handle */
    braze_value *value; /* of an output, until a handle owns it */
    bool is_set;
} port;

typedef struct run {
    braze_context *context;
    port *inputs, *outputs;
    Py_ssize_t input_count, output_count;
    PyObject *streams; /* of the inputs that are on a GPU */
    PyObject *kept;
} run;

/* Takes its own references first, since converting an input may run code that changes the dict. */
static bool open_ports(run *r, PyObject *inputs, PyObject *names) {
    Py_ssize_t input_count = PyDict_Size(inputs), output_count = PyTuple_Size(names), position = 0;
    if (!(r->inputs = PyMem_Calloc((size_t)(input_count + output_count), sizeof(port))))
        return PyErr_NoMemory() != NULL;
    for (PyObject *name, *data; PyDict_Next(inputs, &position, &name, &data);)
        r->inputs[r->input_count++] = (port){Py_NewRef(name), .object = Py_NewRef(data)};
    for (r->outputs = r->inputs + input_count; r->output_count < output_count; r->output_count++)
        r->outputs[r->output_count] = (port){Py_NewRef(PyTuple_GetItem(names, r->output_count))};
    for (port *p = r->inputs; p < r->outputs + output_count; p++)
        if (!(p->key = py_utf8(p->name, NULL, &r->kept)))
            return false;
    return (r->streams = PySet_New(NULL)) != NULL;
}

static bool bind_inputs(run *r, PyObject *types) {
    for (port *p = r->inputs; p < r->outputs; p++) {
        PyObject *declared = PyDict_GetItem(types, p->name);
        PyObject *handle = py_input_value(p->name, p->object, declared ? declared : Py_None, r->streams);
        if (!handle)
            return false;
        Py_DECREF(p->object);
        p->object = handle;
        if (!(p->is_set = py_check(braze_context_set_input(r->context, p->key, py_value_of(handle)))))
            return false;
    }
    return true;
}

static bool follow_streams(run *r) {
    bool done = true;
    while (done && PySet_Size(r->streams)) {
        PyObject *stream = PySet_Pop(r->streams);
        done = stream && py_check(braze_context_follow(r->context, PyLong_AsVoidPtr(stream)));
        Py_XDECREF(stream);
    }
    return done;
}

/* A run that succeeds has replaced the inputs that are state, and they stay set. */
static bool execute(run *r, PyObject *state) {
    braze_place place = PySet_Size(r->streams) ? BRAZE_ON_DEVICE : BRAZE_ON_HOST;
    if (!follow_streams(r))
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    braze_status status = braze_context_run(r->context);
    bool has_run = status == BRAZE_OK;
    for (port *p = r->outputs; status == BRAZE_OK && p < r->outputs + r->output_count; p++)
        status = braze_context_get_output(r->context, p->key, place, &p->value);
    PyEval_RestoreThread(thread);
    for (port *p = r->inputs; has_run && PySet_Size(state) && p < r->outputs; p++)
        p->is_set = PySet_Contains(state, p->name) != 1;
    return py_check(status);
}

static PyObject *collect(run *r, bool as_list) {
    PyObject *results = as_list ? PyList_New(0) : PyDict_New();
    for (port *p = r->outputs; results && p < r->outputs + r->output_count; p++) {
        PyObject *handle = py_handle_new('v', p->value, NULL);
        PyObject *result = handle ? py_from_value(handle) : NULL;
        p->value = NULL;
        if (!result || (as_list ? PyList_Append(results, result) : PyDict_SetItem(results, p->name, result)))
            Py_CLEAR(results);
        Py_XDECREF(result);
        Py_XDECREF(handle);
    }
    return results;
}

static void close_ports(run *r) {
    for (Py_ssize_t i = 0; i < r->input_count + r->output_count; i++) {
        port *p = &r->inputs[i];
        if (p->is_set)
            braze_context_set_input(r->context, p->key, NULL);
        if (p->value)
            braze_value_free(p->value);
        Py_XDECREF(p->object);
        Py_DECREF(p->name);
    }
    PyMem_Free(r->inputs);
    Py_XDECREF(r->streams);
    Py_XDECREF(r->kept);
}

PyObject *py_are_arrays(PyObject *module, PyObject *inputs) {
    (void)module;
    bool all = PyDict_CheckExact(inputs);
    Py_ssize_t position = 0;
    for (PyObject *data; all && PyDict_Next(inputs, &position, NULL, &data);)
        all = Py_IS_TYPE(data, (PyTypeObject *)py.ndarray);
    return PyBool_FromLong(all);
}

PyObject *py_run(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    enum { CONTEXT, INPUTS, OUTPUTS, TYPES, STATE, AS_LIST, COUNT };
    if (count != COUNT || !PyDict_Check(arguments[INPUTS]) || !PyTuple_Check(arguments[OUTPUTS]) ||
        !PyDict_Check(arguments[TYPES]) || !PyAnySet_Check(arguments[STATE]))
        return PyErr_Format(PyExc_TypeError, "run takes a context, a dict, a tuple, a dict, a set and a bool");
    run r = {py_handle_pointer(arguments[CONTEXT], 'c')};
    py_handle *context = (py_handle *)arguments[CONTEXT];
    if (!r.context || !py_handle_enter(context))
        return NULL;
    bool done = open_ports(&r, arguments[INPUTS], arguments[OUTPUTS]) && bind_inputs(&r, arguments[TYPES]) &&
                execute(&r, arguments[STATE]);
    PyObject *results = done ? collect(&r, arguments[AS_LIST] == Py_True) : NULL;
    close_ports(&r);
    context->is_running = false;
    return results;
}
