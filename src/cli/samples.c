#include "cli/samples.h"

#include "base/random.h"

static braze_value *column(cli_samples *samples, const bz_bundle *file, const char *name, bz_error *err) {
    braze_value *value = bz_bundle_find(file, name);
    int64_t count = value && bz_value_is_numeric(value) && value->tensor.rank ? value->tensor.dims[0] : 0;
    if (!value)
        bz_error_set(err, BRAZE_BAD_INPUT, "it has no tensor named \"%s\"", name);
    else if (!count || !bz_tensor_count(&value->tensor))
        bz_error_set(err, BRAZE_BAD_INPUT, "\"%s\" must be numbers, with samples along the first axis", name);
    else if (samples->count && count != samples->count)
        bz_error_set(err, BRAZE_BAD_INPUT, "\"%s\" has %" PRId64 " samples, but those before it have %" PRId64, name,
                     count, samples->count);
    else
        return samples->count = count, value;
    return NULL;
}

static bool take_columns(cli_samples *samples, const cli_session *s, const bz_bundle *file, const char *labels,
                         bz_error *err) {
    for (int i = 0; i < s->input_count; i++) {
        const cli_port *input = cli_input(s, i);
        if (input->has_default && !bz_bundle_find(file, input->name))
            continue;
        braze_value *value = column(samples, file, input->name, err);
        if (!value || !bz_bundle_add(&samples->inputs, bz_span_of(input->name), cli_convert(input, value, err), err))
            return false;
    }
    if (labels && !(samples->labels = bz_value_retain(column(samples, file, labels, err))))
        return false;
    samples->order = bz_allocate((size_t)samples->count, sizeof *samples->order, err);
    for (int64_t i = 0; samples->order && i < samples->count; i++)
        samples->order[i] = i;
    return samples->order != NULL;
}

bool cli_samples_read(cli_samples *samples, const cli_session *s, const char *path, const char *labels, bz_error *err) {
    bz_bundle file = {0};
    bool ok = cli_read_values(path, NULL, &file, err) &&
              (take_columns(samples, s, &file, labels, err) || bz_fail_in(err, "%s", path));
    bz_bundle_free(&file);
    return ok;
}

void cli_samples_free(cli_samples *samples) {
    bz_bundle_free(&samples->inputs);
    bz_value_release(samples->labels);
    bz_free(samples->order);
}

void cli_samples_shuffle(cli_samples *samples, int64_t seed, int64_t epoch) {
    uint64_t key = bz_random_bits(~(uint64_t)seed, (uint64_t)epoch);
    for (int64_t i = 0; i < samples->count; i++) {
        uint64_t other = bz_random_bits(key, (uint64_t)i) % (uint64_t)(i + 1);
        samples->order[i] = samples->order[other];
        samples->order[other] = i;
    }
}

static braze_value *rows_of(const braze_value *all, const int64_t *rows, int64_t count, bz_error *err) {
    bz_tensor like = all->tensor;
    size_t size = bz_tensor_bytes(&like) / (size_t)like.dims[0];
    like.dims[0] = count;
    braze_value *batch = bz_value_create(like.type, like.rank, like.dims, err);
    for (int64_t i = 0; batch && i < count; i++)
        memcpy((char *)batch->tensor.data + (size_t)i * size, (const char *)like.data + (size_t)rows[i] * size, size);
    return batch;
}

bool cli_samples_feed(const cli_samples *samples, int64_t first, int64_t count, braze_trainer *trainer, bool learns,
                      cli_score *score, bz_error *err) {
    const bz_named_value *inputs = samples->inputs.entries.items;
    braze_value *labels = samples->labels ? rows_of(samples->labels, samples->order + first, count, err) : NULL;
    bool ok = labels || !samples->labels;
    for (size_t i = 0; ok && i < samples->inputs.entries.count; i++) {
        braze_value *batch = rows_of(inputs[i].value, samples->order + first, count, err);
        ok = batch && cli_check(braze_trainer_set_input(trainer, inputs[i].name, batch), err);
        bz_value_release(batch);
    }
    ok = ok && cli_check((learns ? braze_trainer_step : braze_trainer_evaluate)(trainer, labels, &score->loss), err);
    score->accuracy = braze_trainer_accuracy(trainer, &score->counted);
    bz_value_release(labels);
    return ok;
}
