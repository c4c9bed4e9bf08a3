/* The functions of braze.h in Python, a row for each. A new one also needs its line in python/braze/_braze.pyi.
 *
 * A row has the name, a letter for each argument, a letter for the result, whether other threads may run meanwhile, and
 * the call. The call reads the arguments from `a` and leaves its result in `r`. A status other than BRAZE_OK raises.
 *
 *   s  str or bytes as .text; as a result, str, or None for NULL     S  a list of those as .texts, ended by NULL
 *   y  bytes as .text and .count                                     V  a list of value handles as .values
 *   n  an int as .number                                             p  an int as .pointer, such as a stream
 *   d  (result) a float from .real                                   N  a tuple of the .count ints at .numbers
 *   -  (result) None                                                 o m c t w j g v  a handle; see PY_HANDLE_KINDS
 *   O  any object as .pointer, borrowed
 *
 * A list also sets .count. After `?` an argument may be None, which is NULL. */
#include "python/extension.h"

#define HANDLE_FIELD(letter, name) braze_##name *name; // NOLINT(bugprone-macro-parentheses)
typedef struct slot {
    union {
        void *pointer;
        const char *text, **texts;
        long long number;
        const int64_t *numbers;
        double real;
        braze_value **values;
        const braze_type *type;
        PY_HANDLE_KINDS(HANDLE_FIELD)
    };
    size_t count;
} slot;

/* Calls that may take long release the GIL. The rest keep it, since taking it back can cost a thread its turn.
 * ANY_TIME keeps it too, and is allowed on an object that is in another call. */
typedef enum gil { HOLD, RELEASE, ANY_TIME } gil;

/* For a function that returns no status. */
#define OK(...) ((__VA_ARGS__), BRAZE_OK)

static braze_status watched_context(braze_model *model, braze_context **context) {
    braze_status status = braze_context_create(model, context);
    braze_context_watch(*context, py_should_stop, NULL);
    return status;
}

static braze_status watched_trainer(braze_model *model, const char *const *settings, braze_trainer **trainer) {
    braze_status status = braze_trainer_create(model, settings, trainer);
    braze_trainer_watch(*trainer, py_should_stop, NULL);
    return status;
}

static braze_status watched_workspace(const braze_options *options, braze_workspace **workspace) {
    braze_status status = braze_workspace_create(options, workspace);
    braze_workspace_watch(*workspace, py_should_stop, NULL);
    return status;
}

/* Leaves the gradients in `r`, which gives them as a list. */
static braze_status gradients(const slot *a, slot *r) {
    r->count = a[3].count;
    r->values = calloc(r->count + 1, sizeof *r->values);
    return braze_context_gradients(a[0].context, a[1].count < a[2].count ? a[1].count : a[2].count, a[1].texts,
                                   a[2].values, r->count, a[3].texts, (braze_place)a[4].number, r->values);
}

/* The names, then the values. */
static braze_status load_values(const char *path, slot *r) {
    r->values = calloc(2, sizeof *r->values);
    r->count = 2;
    return r->values ? braze_values_load(path, NULL, &r->values[0], &r->values[1]) : BRAZE_NO_MEMORY;
}

/* For a function whose last arguments are a printer and its state. The pieces go into the list in the slot `to`. */
#define PRINTED(to, function, ...) \
    (r->pointer = &(py_printed){0}, py_deliver(function(__VA_ARGS__, py_print, r->pointer), r->pointer, (to).pointer))

// clang-format off
#define CALLS(X) \
    X(version, "", 's', HOLD, OK(r->text = braze_version())) \
    X(rank, "", 'n', HOLD, OK(r->number = braze_rank())) \
    X(rank_count, "", 'n', HOLD, OK(r->number = braze_rank_count())) \
    \
    X(options_create, "", 'o', HOLD, braze_options_create(&r->options)) \
    X(options_set, "oss", '-', HOLD, braze_options_set(a[0].options, a[1].text, a[2].text)) \
    X(options_add_operator, "ossO", '-', HOLD, \
      braze_options_add_operator(a[0].options, a[1].text, a[2].text, py_operator, a[3].pointer)) \
    X(report, "osSO", '-', RELEASE, PRINTED(a[3], braze_report, a[0].options, a[1].text, a[2].texts)) \
    X(cache_manage, "os?sO", '-', RELEASE, PRINTED(a[3], braze_cache_manage, a[0].options, a[1].text, a[2].text)) \
    X(options_add_file, "osy", '-', HOLD, braze_options_add_file(a[0].options, a[1].text, a[2].text, a[2].count)) \
    \
    X(model_load, "so", 'm', RELEASE, braze_model_load(a[0].text, a[1].options, &r->model)) \
    X(model_load_bytes, "yo", 'm', RELEASE, braze_model_load_bytes(a[0].text, a[0].count, a[1].options, &r->model)) \
    X(model_device, "m", 's', HOLD, OK(r->text = braze_model_device(a[0].model))) \
    X(model_device_notice, "m", 's', HOLD, OK(r->text = braze_model_device_notice(a[0].model))) \
    X(model_info, "m", 's', HOLD, OK(r->text = braze_model_info(a[0].model))) \
    X(model_plan_count, "m", 'n', HOLD, OK(r->number = braze_model_plan_count(a[0].model))) \
    X(model_state_source, "ms", 's', HOLD, OK(r->text = braze_model_state_source(a[0].model, a[1].text))) \
    X(model_metadata, "ms", 's', HOLD, OK(r->text = braze_model_metadata(a[0].model, a[1].text))) \
    X(model_property_key, "mn", 's', HOLD, OK(r->text = braze_model_property(a[0].model, a[1].number, &r->text))) \
    X(model_property_value, "mn", 's', HOLD, OK(braze_model_property(a[0].model, a[1].number, &r->text))) \
    X(model_input_type, "mn", 'p', HOLD, OK(r->type = braze_model_input_type(a[0].model, a[1].number))) \
    X(model_output_type, "mn", 'p', HOLD, OK(r->type = braze_model_output_type(a[0].model, a[1].number))) \
    \
    X(type_kind, "p", 'n', HOLD, OK(r->number = braze_type_kind(a[0].type))) \
    X(type_dtype, "p", 'n', HOLD, OK(r->number = braze_type_dtype(a[0].type))) \
    X(type_rank, "p", 'n', HOLD, OK(r->number = braze_type_rank(a[0].type))) \
    X(type_dim, "pn", 'n', HOLD, OK(r->number = braze_type_dim(a[0].type, a[1].number))) \
    X(type_dim_name, "pn", 's', HOLD, OK(r->text = braze_type_dim_name(a[0].type, a[1].number))) \
    X(type_item, "p", 'p', HOLD, OK(r->type = braze_type_item(a[0].type))) \
    \
    X(context_create, "m", 'c', RELEASE, watched_context(a[0].model, &r->context)) \
    X(context_set_input, "cs?v", '-', HOLD, braze_context_set_input(a[0].context, a[1].text, a[2].value)) \
    X(context_set_output, "cs?v", '-', HOLD, braze_context_set_output(a[0].context, a[1].text, a[2].value)) \
    X(context_add_output, "cs", '-', HOLD, braze_context_add_output(a[0].context, a[1].text)) \
    X(context_report, "csSO", '-', RELEASE, PRINTED(a[3], braze_context_report, a[0].context, a[1].text, a[2].texts)) \
    X(context_follow, "cp", '-', HOLD, braze_context_follow(a[0].context, a[1].pointer)) \
    X(context_run, "c", '-', RELEASE, braze_context_run(a[0].context)) \
    X(context_enqueue, "cp", '-', RELEASE, braze_context_enqueue(a[0].context, a[1].pointer)) \
    X(context_wait, "c", '-', RELEASE, braze_context_wait(a[0].context)) \
    X(context_reset, "c", '-', RELEASE, OK(braze_context_reset(a[0].context))) \
    X(context_truncate, "cn", '-', RELEASE, braze_context_truncate(a[0].context, a[1].number)) \
    X(context_set_row, "cn?cn", '-', RELEASE, \
      braze_context_set_row(a[0].context, a[1].number, a[2].context, a[3].number)) \
    X(context_cancel, "?c", '-', ANY_TIME, OK(braze_context_cancel(a[0].context))) \
    X(context_get_output, "csn", 'v', RELEASE, \
      braze_context_get_output(a[0].context, a[1].text, (braze_place)a[2].number, &r->value)) \
    X(context_gradients, "cSVSn", 'V', RELEASE, gradients(a, r)) \
    \
    X(trainer_create, "mS", 't', RELEASE, watched_trainer(a[0].model, a[1].texts, &r->trainer)) \
    X(trainer_set_input, "ts?v", '-', HOLD, braze_trainer_set_input(a[0].trainer, a[1].text, a[2].value)) \
    X(trainer_follow, "tp", '-', HOLD, braze_trainer_follow(a[0].trainer, a[1].pointer)) \
    X(trainer_step, "t?v", 'd', RELEASE, braze_trainer_step(a[0].trainer, a[1].value, &r->real)) \
    X(trainer_evaluate, "t?v", 'd', RELEASE, braze_trainer_evaluate(a[0].trainer, a[1].value, &r->real)) \
    X(trainer_steps, "t", 'n', HOLD, OK(r->number = braze_trainer_steps(a[0].trainer))) \
    X(trainer_untrained_name, "tn", 's', HOLD, \
      OK(r->text = braze_trainer_untrained_name(a[0].trainer, a[1].number))) \
    X(trainer_save, "ts", '-', RELEASE, braze_trainer_save(a[0].trainer, a[1].text)) \
    X(trainer_save_checkpoint, "ts", '-', RELEASE, braze_trainer_save_checkpoint(a[0].trainer, a[1].text)) \
    X(trainer_load_checkpoint, "ts", '-', RELEASE, braze_trainer_load_checkpoint(a[0].trainer, a[1].text)) \
    \
    X(workspace_create, "o", 'w', RELEASE, watched_workspace(a[0].options, &r->workspace)) \
    X(workspace_follow, "wp", '-', HOLD, braze_workspace_follow(a[0].workspace, a[1].pointer)) \
    X(workspace_feed, "wsv", '-', RELEASE, braze_workspace_feed(a[0].workspace, a[1].text, a[2].value)) \
    X(workspace_fetch, "wsnn", 'v', RELEASE, \
      braze_workspace_fetch(a[0].workspace, a[1].text, a[2].number != 0, (braze_place)a[3].number, &r->value)) \
    X(workspace_run, "ws", '-', RELEASE, braze_workspace_run(a[0].workspace, a[1].text)) \
    X(workspace_run_bytes, "wy", '-', RELEASE, braze_workspace_run_bytes(a[0].workspace, a[1].text, a[1].count)) \
    X(workspace_cancel, "w", '-', ANY_TIME, OK(braze_workspace_cancel(a[0].workspace))) \
    X(workspace_blob_name, "wn", 's', HOLD, OK(r->text = braze_workspace_blob_name(a[0].workspace, a[1].number))) \
    X(workspace_counter_name, "wn", 's', HOLD, \
      OK(r->text = braze_workspace_counter_name(a[0].workspace, a[1].number))) \
    \
    X(job_create, "", 'j', HOLD, braze_job_create(&r->job)) \
    X(job_add, "js?s", '-', HOLD, braze_job_add(a[0].job, a[1].text, a[2].text)) \
    X(job_node, "jn", 's', HOLD, OK(r->text = braze_job_node(a[0].job, a[1].number))) \
    X(job_net, "jsn", 's', HOLD, OK(r->text = braze_job_net(a[0].job, a[1].text, a[2].number))) \
    X(job_run, "jw", '-', RELEASE, braze_job_run(a[0].job, a[1].workspace)) \
    \
    X(graph_load, "so", 'g', RELEASE, braze_graph_load(a[0].text, a[1].options, &r->graph)) \
    X(graph_load_bytes, "yo", 'g', RELEASE, braze_graph_load_bytes(a[0].text, a[0].count, a[1].options, &r->graph)) \
    X(graph_set_weight, "gsv", '-', HOLD, braze_graph_set_weight(a[0].graph, a[1].text, a[2].value)) \
    X(graph_describe, "gS", 's', RELEASE, braze_graph_describe(a[0].graph, a[1].texts, &r->text)) \
    X(graph_save, "gsS", '-', RELEASE, braze_graph_save(a[0].graph, a[1].text, a[2].texts)) \
    \
    X(values_load, "s", 'V', RELEASE, load_values(a[0].text, r)) \
    X(values_save, "sSV", '-', RELEASE, \
      braze_values_save(a[0].text, a[1].count < a[2].count ? a[1].count : a[2].count, a[1].texts, a[2].values)) \
    X(value_wrap_on, "snNp", 'v', HOLD, \
      braze_value_wrap_on(a[0].text, (braze_dtype)a[1].number, a[2].count, a[2].numbers, a[3].pointer, &r->value)) \
    X(value_create, "snN", 'v', RELEASE, \
      braze_value_create(a[0].text, (braze_dtype)a[1].number, a[2].count, a[2].numbers, &r->value)) \
    X(value_assign, "vvp", '-', RELEASE, braze_value_assign(a[0].value, a[1].value, a[2].pointer)) \
    X(value_place, "v", 'n', HOLD, OK(r->number = braze_value_place(a[0].value))) \
    X(value_kind, "v", 'n', HOLD, OK(r->number = braze_value_kind(a[0].value))) \
    X(value_dtype, "v", 'n', HOLD, OK(r->number = braze_value_dtype(a[0].value))) \
    X(value_dims, "v", 'N', HOLD, \
      OK(r->numbers = braze_value_dims(a[0].value), r->count = braze_value_rank(a[0].value))) \
    X(value_data, "v", 'n', HOLD, OK(r->number = (intptr_t)braze_value_data(a[0].value))) \
    X(value_copy, "vnp", 'v', RELEASE, braze_value_copy(a[0].value, (braze_place)a[1].number, a[2].pointer, &r->value))
// clang-format on

#define DEFINE(name, takes, gives, threads, ...)              \
    static braze_status call_##name(const slot *a, slot *r) { \
        (void)a, (void)r;                                     \
        return __VA_ARGS__;                                   \
    }
CALLS(DEFINE)

static PyObject *dispatch(PyObject *index, PyObject *arguments);

#define ROW(name, takes, gives, threads, ...) {{#name, dispatch, METH_VARARGS}, takes, gives, threads, call_##name},
static struct row {
    PyMethodDef method;
    const char *takes;
    char gives;
    gil gil;
    braze_status (*call)(const slot *a, slot *r);
} rows[] = {CALLS(ROW)};

/* `kept` gets the array and the items, so that another thread cannot free them by changing the list. */
static bool read_list(PyObject *list, char letter, slot *to, PyObject **kept) {
    PyObject *items = PySequence_Tuple(list);
    Py_ssize_t count = items ? PyTuple_Size(items) : 0, size = (count + 1) * (Py_ssize_t)sizeof(int64_t);
    PyObject *memory = items ? PyByteArray_FromStringAndSize(NULL, size) : NULL;
    bool done = memory && (*kept || (*kept = PyList_New(0))) && PyList_Append(*kept, items) == 0 &&
                PyList_Append(*kept, memory) == 0;
    if (done)
        *to = (slot){.pointer = memset(PyByteArray_AsString(memory), 0, (size_t)size), .count = count};
    for (Py_ssize_t i = 0; done && i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        if (letter == 'S')
            to->texts[i] = py_utf8(item, NULL, kept);
        else if (letter == 'V')
            to->values[i] = py_handle_pointer(item, 'v');
        else
            ((int64_t *)to->pointer)[i] = PyLong_AsLongLong(item);
        done = !PyErr_Occurred();
    }
    Py_XDECREF(items);
    Py_XDECREF(memory);
    return done;
}

static bool read_argument(PyObject *given, char letter, slot *to, PyObject **kept) {
    Py_ssize_t size = 0;
    switch (letter) {
    case 's': to->text = py_utf8(given, NULL, kept); break;
    case 'y':
        to->text = py_utf8(given, &size, kept);
        to->count = (size_t)size;
        break;
    case 'n': to->number = PyLong_AsLongLong(given); break;
    case 'p': to->pointer = PyLong_AsVoidPtr(given); break;
    case 'O': to->pointer = given; break;
    case 'N':
    case 'S':
    case 'V': return read_list(given, letter, to, kept);
    default: to->pointer = py_handle_pointer(given, letter);
    }
    return !PyErr_Occurred();
}

static bool read_arguments(const struct row *row, PyObject *arguments, slot *a, PyObject **kept) {
    const char *letter = row->takes;
    Py_ssize_t at = 0;
    for (; *letter && at < PyTuple_Size(arguments); letter++, at++) {
        PyObject *given = PyTuple_GetItem(arguments, at);
        bool is_optional = *letter == '?';
        letter += is_optional;
        if (!(is_optional && given == Py_None) && !read_argument(given, *letter, &a[at], kept))
            return false;
    }
    if (*letter || at < PyTuple_Size(arguments))
        PyErr_Format(PyExc_TypeError, "%s takes the arguments \"%s\"", row->method.ml_name, row->takes);
    return !PyErr_Occurred();
}

static PyObject *numbers_of(const slot *r) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)r->count);
    for (size_t i = 0; tuple && i < r->count; i++) {
        PyObject *number = PyLong_FromLongLong(r->numbers[i]);
        if (!number || PyTuple_SetItem(tuple, (Py_ssize_t)i, number))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Takes over the values, and frees their array. */
static PyObject *handles_of(const slot *r) {
    PyObject *list = r->values ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; r->values && i < r->count; i++) {
        PyObject *handle = py_handle_new('v', r->values[i], NULL);
        if (list && (!handle || PyList_Append(list, handle)))
            Py_CLEAR(list);
        Py_XDECREF(handle);
    }
    free(r->values);
    return list;
}

static PyObject *result_of(char letter, const slot *r) {
    switch (letter) {
    case '-': return py_none();
    case 's': return r->text ? py_text(r->text, strlen(r->text)) : py_none();
    case 'n': return PyLong_FromLongLong(r->number);
    case 'p': return PyLong_FromVoidPtr(r->pointer);
    case 'd': return PyFloat_FromDouble(r->real);
    case 'N': return numbers_of(r);
    case 'V': return handles_of(r);
    default: return py_handle_new(letter, r->pointer, NULL);
    }
}

/* The argument whose long calls run signal handlers, which must not enter it again; or NULL. */
static py_handle *watched_among(PyObject *arguments) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(arguments); i++) {
        PyObject *given = PyTuple_GetItem(arguments, i);
        if (Py_IS_TYPE(given, (PyTypeObject *)py.Handle) && strchr("ctw", ((py_handle *)given)->kind))
            return (py_handle *)given;
    }
    return NULL;
}

static PyObject *dispatch(PyObject *index, PyObject *arguments) {
    enum { MOST_ARGUMENTS = 8 };
    const struct row *row = &rows[PyLong_AsSize_t(index)];
    slot a[MOST_ARGUMENTS] = {0}, r = {0};
    PyObject *kept = NULL, *result = NULL;
    py_handle *watched = row->gil == ANY_TIME ? NULL : watched_among(arguments);
    if (watched && !py_handle_enter(watched))
        return NULL;
    if (read_arguments(row, arguments, a, &kept)) {
        PyThreadState *state = row->gil == RELEASE ? PyEval_SaveThread() : NULL;
        braze_status status = row->call(a, &r);
        if (state)
            PyEval_RestoreThread(state);
        /* The result is made even for a failure, so that what it owns is freed. */
        bool done = py_check(status);
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        result = result_of(row->gives, &r);
        if (!done) {
            Py_CLEAR(result);
            PyErr_Restore(type, value, traceback);
        }
    }
    if (watched)
        watched->is_running = false;
    Py_XDECREF(kept);
    return result;
}

bool py_add_calls(PyObject *module) {
    bool done = true;
    for (size_t i = 0; done && i < sizeof rows / sizeof *rows; i++) {
        PyObject *index = PyLong_FromSize_t(i);
        PyObject *function = index ? PyCFunction_NewEx(&rows[i].method, index, NULL) : NULL;
        done = function && PyModule_AddObjectRef(module, rows[i].method.ml_name, function) == 0;
        Py_XDECREF(function);
        Py_XDECREF(index);
    }
    return done;
}
