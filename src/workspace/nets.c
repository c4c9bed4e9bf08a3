/* Running nets over a workspace's blobs, and keeping them with their plans. */
#include "formats/caffe2/caffe2.h"
#include "formats/model_file.h"
#include "os/path.h"
#include "workspace/state.h"

enum { MOST_NETS = 64, HASHED_BYTES = 1 << 20, KEPT_ON_DEVICE = 1024 };

/* A blob that was an input's default when the net was read, so that it is folded and packed. It is an ordinary input
 * once the blob has changed. */
typedef struct weight {
    int input;
    uint64_t version;
    braze_value *value; /* on the host */
} weight;

struct bz_kept_net {
    braze_workspace *workspace;
    bz_hash key;
    braze_model *model;
    braze_context *home;
    braze_context *lean, *whole; /* which compute the wanted inner blobs, and all of them. Either may be NULL. */
    BZ_LIST(weight) weights;
    bz_ids inputs, outputs, inner;
    bz_blob **blobs;           /* for each of those in turn */
    bool *is_wanted;           /* for each inner blob */
    braze_value **last_inputs; /* of the last run, if it left blobs pending */
    uint64_t random_state[2], last_random_state[2];
};

static bz_blob **inner_blobs(const bz_kept_net *net) { return net->blobs + net->inputs.count + net->outputs.count; }

static void release_all(braze_value **values, int count) {
    for (int i = 0; values && i < count; i++)
        bz_value_release(values[i]);
    bz_free((void *)values);
}

void bz_kept_net_destroy(bz_kept_net *net) {
    if (!net)
        return;
    bz_context_destroy(net->lean);
    bz_context_destroy(net->whole);
    bz_runtime_release(net->model);
    for (size_t i = 0; i < net->weights.count; i++)
        bz_value_release(net->weights.items[i].value);
    bz_free(net->weights.items);
    bz_free((void *)net->blobs);
    bz_free(net->is_wanted);
    release_all(net->last_inputs, net->inputs.count);
    bz_free(net);
}

static braze_context *open_context(const bz_kept_net *net, bool is_whole, bz_error *err) {
    braze_context *context = bz_context_create(net->model, err);
    for (int i = 0; context && i < net->inner.count; i++)
        if ((is_whole || net->is_wanted[i]) && !bz_expose_value(context, net->inner.items[i], err)) {
            bz_context_destroy(context);
            return NULL;
        }
    return context;
}

/* The results stay in the context. */
static bool run_context(const bz_kept_net *net, braze_context *context, braze_value **inputs,
                        const uint64_t *random_state, bz_error *err) {
    size_t size = (size_t)net->inputs.count * sizeof(braze_value *);
    context->watch.outer = &net->workspace->watch;
    memcpy(context->random_state, random_state, sizeof context->random_state);
    memcpy((void *)context->inputs, (void *)inputs, size);
    bool done = bz_context_run(context, err);
    memset((void *)context->inputs, 0, size);
    return done;
}

static braze_value *take_result(braze_context *context, int index) {
    braze_value *value = context->outputs.items[index];
    context->outputs.items[index] = NULL;
    return value;
}

static bool compute_pending(bz_kept_net *net, bz_error *err) {
    bool any = false;
    for (int i = 0; i < net->inner.count; i++)
        any |= inner_blobs(net)[i]->maker == net && !inner_blobs(net)[i]->value;
    if (!any)
        return true;
    if ((!net->whole && !(net->whole = open_context(net, true, err))) ||
        !run_context(net, net->whole, net->last_inputs, net->last_random_state, err))
        return false;
    for (int i = -net->outputs.count; i < net->inner.count; i++) {
        braze_value *value = take_result(net->whole, net->outputs.count + i);
        bz_blob *blob = inner_blobs(net)[i];
        if (blob->maker == net && !blob->value)
            blob->value = bz_value_retain(value);
        bz_value_release(value);
    }
    return true;
}

bool bz_blob_settle(bz_blob *blob, bz_error *err) {
    bz_kept_net *net = blob->maker;
    if (net && !net->is_wanted[blob->inner]) {
        net->is_wanted[blob->inner] = true;
        bz_context_destroy(net->lean);
        net->lean = NULL;
    }
    return !net || blob->value || compute_pending(net, err);
}

static bool offer_weight(void *state, int input, const char *name, const bz_tensor **tensor, bz_error *err) {
    bz_kept_net *net = state;
    bz_blob *blob = bz_blob_named(net->workspace, name, err);
    if (!blob || !bz_blob_settle(blob, err))
        return false;
    if (!blob->value || !bz_value_is_numeric(blob->value))
        return true;
    weight w = {input, blob->version, bz_workspace_move(net->workspace, blob->value, NULL, err)};
    if (!w.value || !bz_push(&net->weights, err, w)) {
        bz_value_release(w.value);
        return false;
    }
    *tensor = &w.value->tensor;
    return true;
}

/* A net is read again for each run if it loads files. Holding one that only has constants would double its memory. */
static bool is_worth_keeping(const bz_model *source) {
    return !bz_caffe2_notes_of(source)->reads_files && source->graphs[0]->node_count > 0;
}

static bool find_blobs(bz_kept_net *net, bz_error *err) {
    const bz_model *source = net->model->source;
    const bz_caffe2_notes *notes = bz_caffe2_notes_of(source);
    const bz_ids lists[] = {net->inputs = source->graphs[0]->inputs, net->outputs = source->graphs[0]->outputs,
                            net->inner = notes->inner};
    size_t count = (size_t)net->inputs.count + (size_t)net->outputs.count + (size_t)net->inner.count;
    if (!(net->blobs = bz_allocate(count, sizeof(bz_blob *), err)) ||
        !(net->is_wanted = bz_allocate((size_t)net->inner.count, sizeof(bool), err)))
        return false;
    bool wants_all = net->workspace->options.keep_blobs || notes->has_effects || !is_worth_keeping(source);
    memset(net->is_wanted, wants_all, (size_t)net->inner.count);
    bz_blob **blob = net->blobs;
    for (size_t list = 0; list < BZ_COUNT(lists); list++)
        for (int i = 0; i < lists[list].count; i++)
            if (!(*blob++ = bz_blob_named(net->workspace, source->values[lists[list].items[i]].name, err)))
                return false;
    return true;
}

static bz_kept_net *read_net(braze_workspace *w, const char *path, bz_span bytes, const char *node, bz_error *err) {
    bz_kept_net *net = bz_allocate(1, sizeof *net, err);
    if (!net)
        return NULL;
    net->workspace = w;
    net->random_state[0] = bz_hash_word((bz_hash){w->entropy}, w->nets_read++).low;
    bz_model *source = bz_caffe2_parse(path, bytes, &(bz_caffe2_setting){node, offer_weight, net}, err);
    net->home = source ? bz_home_named(w, bz_caffe2_notes_of(source)->device, err) : NULL;
    if (!net->home)
        bz_model_close(source);
    if (net->home && (net->model = bz_runtime_load_beside(source, &w->options, net->home->model, err)) &&
        find_blobs(net, err))
        return net;
    bz_kept_net_destroy(net);
    return NULL;
}

/* Leaves the blob where the net's kernels can read it. A small one stays on the host, where operators may want it. */
static bool bring(const bz_kept_net *net, bz_blob *blob, bz_error *err) {
    const braze_value *value = blob->value;
    bool is_on_host = bz_value_is_numeric(value) && value->location.kind == BZ_MEMORY_HOST;
    if (is_on_host && (bz_device_is_host(net->model->device) || bz_tensor_bytes(&value->tensor) <= KEPT_ON_DEVICE))
        return true;
    braze_value *moved = bz_workspace_move(net->workspace, blob->value, net->home, err);
    if (moved) {
        bz_value_release(blob->value);
        blob->value = moved;
    }
    return moved != NULL;
}

/* An input stays NULL where its default is to be used. */
static bool gather_inputs(const bz_kept_net *net, braze_value **inputs, bz_error *err) {
    const bz_model *source = net->model->source;
    const weight *next = net->weights.items, *end = next + net->weights.count;
    for (int i = 0; i < net->inputs.count; i++) {
        bz_blob *blob = net->blobs[i];
        const weight *w = next != end && next->input == i ? next++ : NULL;
        if (w && w->version == blob->version)
            continue;
        if (!bz_blob_settle(blob, err) || (blob->value && !bring(net, blob, err)))
            return false;
        if (!blob->value && (w || !source->values[net->inputs.items[i]].initializer))
            return bz_fail(err, BRAZE_BAD_INPUT, "%s: the workspace has no blob \"%s\": nothing fed or wrote it",
                           source->path, blob->name);
        inputs[i] = bz_value_retain(blob->value);
    }
    return true;
}

/* Writing a blob takes its scale and zero point away. Those are never inner, and so come after the codes.
 * Returns whether any blob is pending. */
static bool store_results(bz_kept_net *net) {
    braze_workspace *w = net->workspace;
    bool leaves_pending = false;
    for (int i = 0, result = net->outputs.count; i < net->inner.count; i++) {
        bz_blob *blob = inner_blobs(net)[i];
        bz_blob_write(w, blob, net->is_wanted[i] ? take_result(net->lean, result++) : NULL);
        if (!net->is_wanted[i]) {
            blob->maker = net;
            blob->inner = i;
            leaves_pending = true;
        }
    }
    for (int is_pair = 0; is_pair < 2; is_pair++)
        for (int i = 0; i < net->outputs.count; i++) {
            bz_blob *blob = net->blobs[net->inputs.count + i];
            if (is_pair == (strstr(blob->name, BZ_CAFFE2_QUANTISATION) != NULL))
                bz_blob_write(w, blob, take_result(net->lean, i));
        }
    return leaves_pending;
}

static bool run_net(bz_kept_net *net, bz_error *err) {
    braze_value **inputs = bz_allocate((size_t)net->inputs.count, sizeof(braze_value *), err);
    bool done = inputs && gather_inputs(net, inputs, err) &&
                bz_blobs_reserve(net->workspace, (size_t)net->outputs.count + (size_t)net->inner.count, err) &&
                (net->lean || (net->lean = open_context(net, false, err))) &&
                run_context(net, net->lean, inputs, net->random_state, err);
    if (done) {
        memcpy(net->last_random_state, net->random_state, sizeof net->random_state);
        memcpy(net->random_state, net->lean->random_state, sizeof net->random_state);
        release_all(net->last_inputs, net->inputs.count);
        net->last_inputs = store_results(net) ? inputs : NULL;
    }
    if (net->last_inputs != inputs)
        release_all(inputs, net->inputs.count);
    return done;
}

/* Of a large file, the identity and the time of its last change stand for what is not hashed. */
static bz_hash key_of(const char *path, bz_span bytes, const char *node) {
    bz_path_status file = path ? bz_path_examine(path) : (bz_path_status){0};
    bz_hash key = bz_hash_string(bz_hash_string((bz_hash){node != NULL}, node ? node : ""), path ? path : "");
    if (file.kind == BZ_NO_FILE)
        return bz_hash_bytes(key, bytes.bytes, bytes.size);
    uint64_t facts[] = {file.volume, file.number, bytes.size, file.changed};
    bool is_large = bytes.size > HASHED_BYTES;
    key = bz_hash_bytes(key, facts, is_large ? sizeof facts : 2 * sizeof facts[0]);
    return bz_hash_bytes(key, bytes.bytes, is_large ? HASHED_BYTES : bytes.size);
}

static bz_kept_net *take_out(braze_workspace *w, size_t at) {
    bz_kept_net *net = w->nets.items[at];
    memmove((void *)(w->nets.items + at), (void *)(w->nets.items + at + 1),
            (--w->nets.count - at) * sizeof(bz_kept_net *));
    return net;
}

static bool make_room(braze_workspace *w, bz_error *err) {
    if (w->nets.count < MOST_NETS)
        return bz_reserve((void *)&w->nets.items, &w->nets.capacity, w->nets.count + 1, sizeof(bz_kept_net *), err);
    if (!compute_pending(w->nets.items[0], err))
        return false;
    bz_kept_net *stalest = take_out(w, 0);
    for (int i = 0; i < stalest->inner.count; i++)
        if (inner_blobs(stalest)[i]->maker == stalest)
            inner_blobs(stalest)[i]->maker = NULL;
    bz_kept_net_destroy(stalest);
    return true;
}

static bool run_bytes(braze_workspace *w, const char *path, bz_span bytes, const char *node, bz_error *err) {
    bz_hash key = key_of(path, bytes, node);
    size_t at = 0;
    while (at < w->nets.count && !bz_hash_equal(w->nets.items[at]->key, key))
        at++;
    bz_kept_net *net = at < w->nets.count  ? take_out(w, at)
                       : make_room(w, err) ? read_net(w, path, bytes, node, err)
                                           : NULL;
    if (!net)
        return false;
    net->key = key;
    bool done = run_net(net, err);
    if (is_worth_keeping(net->model->source))
        w->nets.items[w->nets.count++] = net;
    else
        bz_kept_net_destroy(net);
    return done;
}

bool bz_workspace_run(braze_workspace *w, const char *path, bz_span bytes, const char *node, bz_error *err) {
    if (!path)
        return run_bytes(w, NULL, bytes, node, err);
    if (!bz_file_map(path, &bytes, err))
        return bz_fail_in(err, "%s", path);
    bool done = run_bytes(w, path, bytes, node, err);
    bz_file_unmap(bytes);
    return done;
}
