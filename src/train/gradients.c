/* Gradients of a model's outputs for its inputs and weights. */
#include "autodiff/autodiff.h"
#include "runtime/whole.h"
#include "train/training.h"

#include <string.h>

/* The outputs' gradients are the last operands, and the details list the values that gradients are wanted for. */
static void differentiate(bz_graph *g, const bz_job *job, const bz_value *results) {
    const bz_ids *wanted = job->details;
    const bz_value *seeds = job->results.count ? g->inputs.items + g->inputs.count - job->results.count : NULL;
    bz_value *wrt = bz_graph_allocate(g, 2 * (size_t)wanted->count, sizeof(bz_value));
    if (!wrt)
        return;
    for (int i = 0; i < job->results.count; i++)
        if (!bz_is_float(results[i]->type) || !bz_is_float(seeds[i]->type) ||
            !bz_shape_same(&results[i]->shape, &seeds[i]->shape))
            bz_graph_fail(g, BRAZE_BAD_INPUT,
                          "output gradient %d is %s %s and its output is %s %s, but both must be floats of one shape",
                          i, bz_dtype(seeds[i]->type)->name, bz_shape_label(g, &seeds[i]->shape).text,
                          bz_dtype(results[i]->type)->name, bz_shape_label(g, &results[i]->shape).text);
    for (int i = 0; i < wanted->count; i++)
        wrt[i] = g->inputs.items[bz_job_find(job, wanted->items[i])];
    bz_differentiate(g, job->results.count, results, seeds, wanted->count, wrt, wrt + wanted->count);
    for (int i = 0; i < wanted->count; i++)
        bz_output(g, wrt[wanted->count + i]);
}

/* Finds an input or a weight, and sees to it that it is an operand. */
static bool want(bz_job *job, const braze_context *context, const char *name, int *id, bz_error *err) {
    const bz_model *source = context->model->source;
    for (*id = 0; *id < source->value_count; ++*id) {
        const bz_source_value *value = &source->values[*id];
        int at = strcmp(value->name, name) == 0 ? bz_job_find(job, *id) : BZ_ABSENT;
        if (at == BZ_ABSENT && (!value->initializer || strcmp(value->name, name) != 0))
            continue;
        braze_dtype type = at == BZ_ABSENT ? value->initializer->type : job->operands.items[at].value->tensor.type;
        if (!bz_is_float(type))
            return bz_fail(err, BRAZE_BAD_INPUT, "%s: \"%s\" has type %s, but only floats have gradients", source->path,
                           name, bz_dtype(type)->name);
        return at != BZ_ABSENT || bz_job_add(job, *id, bz_value_borrow(value->initializer, err), err);
    }
    return bz_fail(err, BRAZE_BAD_INPUT, "%s: no input or weight is named \"%s\"", source->path, name);
}

static bool add_seed(bz_job *job, const braze_context *context, const char *name, braze_value *seed, int *id,
                     bz_error *err) {
    const bz_model *source = context->model->source;
    int at = bz_find_result(context, name, err);
    if (at == BZ_ABSENT)
        return false;
    *id = context->results.items[at];
    if (!bz_value_is_numeric(seed))
        return bz_fail(err, BRAZE_BAD_INPUT, "%s: the gradient of \"%s\" is no numeric tensor", source->path, name);
    return bz_job_add(job, BZ_NO_SOURCE, bz_value_retain(seed), err);
}

bool bz_context_gradients(braze_context *context, const bz_gradient_request *request, braze_place place,
                          braze_value **gradients, bz_error *err) {
    if (!request->output_count || !request->wrt_count)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "gradients need at least one output, and one input or weight");
    int *results = bz_allocate(request->output_count + request->wrt_count, sizeof *results, err);
    if (!results)
        return false;
    int *wrt = results + request->output_count;
    bz_ids wanted = {wrt, (int)request->wrt_count};
    bz_job job = {.results = {results, (int)request->output_count}, .finish = differentiate, .details = &wanted};
    bool done = bz_job_add_inputs(&job, context, err) &&
                bz_job_add_random_state(&job, context->random_state[0], ++context->random_state[1], err);
    for (size_t i = 0; done && i < request->wrt_count; i++)
        done = want(&job, context, request->wrt[i], &wrt[i], err);
    for (size_t i = 0; done && i < request->output_count; i++)
        done = add_seed(&job, context, request->outputs[i], request->output_gradients[i], &results[i], err);
    job.purpose = bz_hash_bytes((bz_hash){0}, wrt, request->wrt_count * sizeof *wrt);
    done = done && bz_job_run(context, &job, place, gradients, err);
    bz_job_free(&job);
    bz_free(results);
    return done;
}
