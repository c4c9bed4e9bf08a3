/* Trained models and checkpoints. docs/training.md lists a checkpoint's tensors. */
#include "dist/host.h"
#include "formats/onnx/save.h"
#include "train/ranks.h"

enum { FORMAT_VERSION = 1 };
enum { VERSION, OPTIMIZER, STEPS, SEED, POSITION, LOSS_SCALE_EXPONENT, COUNTER_COUNT };
static const char *const counter_names[COUNTER_COUNT] = {
    "braze/version", "braze/optimizer", "braze/steps", "braze/seed", "braze/position", "braze/loss_scale_exponent"};

static const bz_source_value *source_of(const braze_trainer *trainer, const bz_state *state) {
    return &trainer->context->model->source->values[state->source];
}

bool bz_trainer_save(braze_trainer *trainer, const char *path, bz_error *err) {
    if (!bz_is_first_rank())
        return true;
    bz_bundle weights = {0};
    bool done = true;
    for (size_t i = 0; done && i < trainer->state.count; i++) {
        const bz_state *state = &trainer->state.items[i];
        const bz_source_value *stored = source_of(trainer, state);
        done = state->moment || bz_bundle_add(&weights, bz_span_of(stored->name),
                                              bz_read_state(trainer, state, stored->initializer->type, err), err);
    }
    done = done && bz_onnx_save(trainer->context->model->source, &weights, path, err);
    bz_bundle_free(&weights);
    return done || bz_fail_in(err, "%s", path);
}

/* Its name in a checkpoint, which `text` owns. */
static const char *name_of(const braze_trainer *trainer, const bz_state *state, bz_text *text, bz_error *err) {
    static const char *const folders[1 + BZ_MOST_MOMENTS] = {"weight", "moment1", "moment2"};
    text->size = 0;
    bz_print(text, "%s/%s", folders[state->moment], source_of(trainer, state)->name);
    return bz_text_get(text, err);
}

bool bz_trainer_save_checkpoint(braze_trainer *trainer, const char *path, bz_error *err) {
    if (!bz_is_first_rank())
        return true;
    const bz_progress *p = &trainer->progress;
    int64_t counters[COUNTER_COUNT] = {FORMAT_VERSION, trainer->settings.optimizer, p->steps, p->seed,
                                       p->position,    p->loss_scale_exponent};
    bz_bundle file = {0};
    bz_text text = {0};
    bool done = true;
    for (int i = 0; done && i < COUNTER_COUNT; i++) {
        bz_tensor counter = {BRAZE_INT64, .data = &counters[i]};
        done = bz_bundle_add(&file, bz_span_of(counter_names[i]), bz_value_borrow(&counter, err), err);
    }
    for (size_t i = 0; done && i < trainer->state.count; i++) {
        const bz_state *state = &trainer->state.items[i];
        const char *name = name_of(trainer, state, &text, err);
        done = name && bz_bundle_add(&file, bz_span_of(name), bz_read_state(trainer, state, trainer->real, err), err);
    }
    done = done && bz_safetensors_write(path, &file, err);
    bz_text_free(&text);
    bz_bundle_free(&file);
    return done || bz_fail_in(err, "%s", path);
}

static bool read_counters(const braze_trainer *trainer, const bz_bundle *file, bz_progress *progress, bz_error *err) {
    int64_t counters[COUNTER_COUNT];
    for (int i = 0; i < COUNTER_COUNT; i++) {
        const braze_value *value = bz_bundle_find(file, counter_names[i]);
        if (!value || value->tensor.type != BRAZE_INT64 || value->tensor.rank != 0)
            return bz_fail(err, BRAZE_BAD_FILE, "not a checkpoint: it has no int64 scalar \"%s\"", counter_names[i]);
        counters[i] = bz_tensor_integer(&value->tensor, 0);
        if (counters[VERSION] != FORMAT_VERSION)
            return bz_fail(err, BRAZE_UNSUPPORTED, "the checkpoint has format version %" PRId64 ", but we read %d",
                           counters[VERSION], FORMAT_VERSION);
        int64_t highest = i == LOSS_SCALE_EXPONENT ? BZ_MOST_LOSS_SCALE_EXPONENT
                          : i == SEED              ? INT64_MAX
                                                   : INT64_MAX / 2;
        if (counters[i] < 0 || counters[i] > highest)
            return bz_fail(err, BRAZE_BAD_FILE, "\"%s\" is %" PRId64 ", but must be from 0 to %" PRId64,
                           counter_names[i], counters[i], highest);
    }
    if (counters[OPTIMIZER] != trainer->settings.optimizer)
        return bz_fail(err, BRAZE_BAD_FILE, "the checkpoint is of another optimizer than this trainer's");
    *progress = (bz_progress){counters[STEPS], counters[SEED], counters[POSITION], counters[LOSS_SCALE_EXPONENT]};
    return true;
}

/* The checkpoint's tensor for a piece of state. One that does not fit is a failure, and so is none, unless it
 * `may_lack` it. */
static bool find_state(const braze_trainer *trainer, const bz_state *state, const bz_bundle *file, bool may_lack,
                       const bz_tensor **tensor, bz_error *err) {
    bz_text text = {0};
    const char *name = name_of(trainer, state, &text, err);
    const braze_value *value = name ? bz_bundle_find(file, name) : NULL;
    const bz_tensor *found = value ? &value->tensor : NULL, *own = source_of(trainer, state)->initializer;
    bool fits = found ? found->type == trainer->real && found->rank == own->rank &&
                            memcmp(found->dims, own->dims, (size_t)own->rank * sizeof own->dims[0]) == 0
                      : name && may_lack;
    if (name && !found && !fits)
        bz_error_set(err, BRAZE_BAD_FILE, "it has no \"%s\", so it is of another model or other settings", name);
    else if (found && !fits)
        bz_error_set(err, BRAZE_BAD_FILE, "\"%s\" is %s %s, but the model has %s %s", name, bz_dtype(found->type)->name,
                     bz_dims_label(found->rank, found->dims).text, bz_dtype(trainer->real)->name,
                     bz_dims_label(own->rank, own->dims).text);
    bz_text_free(&text);
    *tensor = found;
    return fits;
}

/* Sets `resumed` for each candidate that the file has, and checks that it has nothing else. */
static bool find_resumed(const braze_trainer *trainer, const bz_bundle *file, bool *resumed, bz_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < trainer->candidates.count; i++) {
        const bz_candidate *c = &trainer->candidates.items[i];
        for (int moment = 0; moment < bz_state_count(trainer, c) && (!moment || resumed[i]); moment++) {
            const bz_tensor *found;
            if (!find_state(trainer, &(bz_state){c->source, moment}, file, c->is_optional && !moment, &found, err))
                return false;
            resumed[i] = found != NULL;
            count += resumed[i];
        }
    }
    return file->entries.count == COUNTER_COUNT + count ||
           bz_fail(err, BRAZE_BAD_FILE, "it has %zu weights and moments, but this trainer has %zu",
                   file->entries.count - COUNTER_COUNT, count);
}

static bool read_checkpoint(const braze_trainer *trainer, const char *path, bz_bundle *file, bz_progress *progress,
                            bool *resumed, bz_error *err) {
    bz_span contents = {0};
    bool done = bz_file_map(path, &contents, err) && bz_safetensors_parse(contents, file, err) &&
                read_counters(trainer, file, progress, err) && find_resumed(trainer, file, resumed, err);
    bz_file_unmap(contents);
    return done || bz_fail_in(err, "%s", path);
}

/* Whatever may fail without harm is done before the first weight changes. */
typedef struct loading {
    const bz_tensor **tensors; /* by value number and moment: the file's, or NULL */
    void *staging;
} loading;

static size_t place_of(const bz_state *state) {
    return (size_t)state->source * (1 + BZ_MOST_MOMENTS) + (size_t)state->moment;
}

static bool prepare(const braze_trainer *trainer, const bz_bundle *file, loading *l, bz_error *err) {
    const bz_model *source = trainer->context->model->source;
    int64_t largest = 0;
    l->tensors = bz_allocate(place_of(&(bz_state){source->value_count}), sizeof(bz_tensor *), err);
    bool done = l->tensors != NULL;
    for (size_t i = 0; done && i < trainer->candidates.count; i++) {
        const bz_candidate *c = &trainer->candidates.items[i];
        for (bz_state state = {c->source}; done && state.moment < bz_state_count(trainer, c); state.moment++)
            done = find_state(trainer, &state, file, true, &l->tensors[place_of(&state)], err);
        largest = bz_max(largest, bz_tensor_count(source->values[c->source].initializer));
    }
    return done && bz_make_staging(trainer, largest, &l->staging, err);
}

static bool restore(braze_trainer *trainer, const loading *l, bz_progress progress, bz_error *err) {
    for (size_t i = 0; i < trainer->state.count; i++) {
        const bz_state *state = &trainer->state.items[i];
        if (!bz_write_state(trainer, state, l->tensors[place_of(state)], l->staging, err))
            return false;
    }
    trainer->progress = progress;
    return bz_settle(trainer->context, err);
}

/* A run goes on as it began, so the checkpoint has a say in what is trained. Rank 0 tells the others. */
bool bz_trainer_load_checkpoint(braze_trainer *trainer, const char *path, bz_error *err) {
    bz_bundle file = {0};
    bz_progress progress = {0};
    loading l = {0};
    bool is_first = bz_is_first_rank();
    bool *resumed = bz_allocate(trainer->candidates.count, sizeof *resumed, err);
    bool done = resumed && (!is_first || (read_checkpoint(trainer, path, &file, &progress, resumed, err) &&
                                          prepare(trainer, &file, &l, err)));
    if (bz_launched_ranks().count > 1)
        done = bz_ranks_agree(done, err) && bz_ranks_broadcast(resumed, trainer->candidates.count, 0, err);
    if (done) {
        bool has_begun = bz_arrange_state(trainer, resumed, err);
        done = bz_share_state(trainer, has_begun && (!is_first || restore(trainer, &l, progress, err)), err);
        if (has_begun) /* half a checkpoint must not be trained on or saved, and a whole one mends that */
            trainer->context->standing = done ? BZ_STATE_SOUND : BZ_WEIGHTS_LOST;
    }
    bz_free(resumed);
    bz_free((void *)l.tensors);
    bz_free(l.staging);
    bz_bundle_free(&file);
    return done;
}
