/* Keeping the ranks' trainers in step. */
#include "train/ranks.h"

#include "base/digest.h"
#include "dist/dist.h"
#include "dist/host.h"
#include "ir/function.h"

#include <string.h>

bool bz_is_first_rank(void) { return bz_launched_ranks().rank == 0; }

uint64_t bz_own_entropy(const braze_trainer *trainer) {
    uint64_t seed = (uint64_t)trainer->progress.seed;
    return bz_is_first_rank() ? seed : bz_random_bits(seed, (uint64_t)bz_launched_ranks().rank);
}

/* Once this rank has failed it still takes part, so that the others' broadcasts end. */
static bool broadcast_state(braze_trainer *trainer, void *buffer, bool *is_well, bz_error *err) {
    bz_stream *stream = trainer->context->stream;
    const bz_device_calls *calls = stream->device->calls;
    bool is_first = bz_is_first_rank();
    trainer->context->is_busy = true;
    for (size_t i = 0; i < trainer->state.count; i++) {
        const bz_tensor *t = &trainer->state.items[i].value->tensor;
        size_t bytes = bz_tensor_bytes(t);
        if (bytes && is_first)
            *is_well = *is_well && calls->copy(stream, buffer, t->data, bytes, BZ_DEVICE_TO_HOST, err);
        if (!bz_ranks_broadcast(buffer, bytes, 0, err))
            return false;
        if (bytes && !is_first)
            *is_well = *is_well && calls->copy(stream, t->data, buffer, bytes, BZ_HOST_TO_DEVICE, err);
    }
    *is_well = *is_well && bz_settle(trainer->context, err);
    return bz_ranks_broadcast(&trainer->progress, sizeof trainer->progress, 0, err);
}

bool bz_share_state(braze_trainer *trainer, bool is_well, bz_error *err) {
    if (bz_launched_ranks().count == 1)
        return is_well;
    int64_t largest = 0;
    for (size_t i = 0; i < trainer->state.count; i++)
        largest = bz_max(largest, (int64_t)bz_tensor_bytes(&trainer->state.items[i].value->tensor));
    is_well = is_well && bz_device_enter(trainer->context->model->device, err);
    void *buffer = is_well ? bz_allocate((size_t)largest, 1, err) : NULL;
    bool done = bz_ranks_agree(buffer != NULL, err) && broadcast_state(trainer, buffer, &is_well, err) &&
                bz_ranks_agree(is_well, err);
    bz_free(buffer);
    return done;
}

/* The seed is left out, since rank 0's is shared with the state. */
static int64_t fingerprint_of(const braze_trainer *trainer, const char *const *settings) {
    bz_hash hash = {trainer->real, trainer->scales_loss};
    for (; settings && *settings; settings += 2)
        if (strcmp(settings[0], "seed") != 0)
            hash = bz_checksum_string(bz_checksum_string(hash, settings[0]), settings[1]);
    for (size_t i = 0; i < trainer->state.count; i++) {
        const bz_tensor *t = &trainer->state.items[i].value->tensor;
        hash = bz_checksum_bytes(hash, t->dims, (size_t)t->rank * sizeof t->dims[0]);
    }
    return (int64_t)hash.low;
}

bool bz_join_ranks(braze_trainer *trainer, const char *const *settings, bool is_well, bz_error *err) {
    bz_spread prints;
    bz_route route;
    if (is_well && trainer->settings.embeddings == BZ_LAZY_EMBEDDINGS && bz_is_distributed())
        is_well = bz_fail(err, BRAZE_UNSUPPORTED, "embeddings cannot be lazy, since ranks sum whole gradients");
    if (!bz_ranks_compare(is_well, is_well ? fingerprint_of(trainer, settings) : 0, &prints, err))
        return false;
    if (prints.least != prints.most)
        return bz_fail(err, BRAZE_BAD_INPUT,
                       "the ranks differ in their weights' shapes or their settings, but are to train one model; "
                       "to have each train its own, set BRAZE_COLLECTIVES=off");
    return bz_share_state(trainer, bz_find_route(trainer->context->model->device, &route, err), err);
}

typedef struct step_meeting {
    bz_meeting base;
    braze_trainer *trainer;
    bool has_agreed;
    bz_error refusal; /* in the same words on every rank, whereas a job adds its own place */
} step_meeting;

/* A graph is built for this rank's shapes, and if that changed its collectives they would mix up the gradients. */
static int64_t signature_of(const bz_graph *g) {
    bz_hash hash = {0};
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value v = g->nodes.items[id];
        if (v->op == BZ_OP_COLLECTIVE)
            hash = bz_hash_word(bz_hash_word(hash, v->as.collective.kind), (uint64_t)bz_shape_bound(g, &v->shape));
    }
    return (int64_t)(hash.low & INT32_MAX);
}

static bool hold(bz_meeting *meeting, const bz_graph *g, uint32_t intent, uint32_t *stamp, bz_error *err) {
    step_meeting *m = (step_meeting *)meeting;
    bz_spread spread;
    m->has_agreed =
        bz_ranks_compare(true, signature_of(g) << 32 | intent, &spread, &m->refusal) &&
        (spread.least >> 32 == spread.most >> 32 ||
         bz_fail(&m->refusal, BRAZE_BAD_INPUT, "the ranks' steps have different gradients; is a batch empty?"));
    *stamp = m->has_agreed && spread.least == spread.most ? BZ_FIRST_STAMP + m->trainer->meetings++ % INT32_MAX : 0;
    if (!m->has_agreed)
        *err = m->refusal;
    return m->has_agreed;
}

bool bz_run_in_step(braze_trainer *trainer, bz_job *job, bool is_well, braze_value **result, bz_error *err) {
    step_meeting meeting = {{hold}, trainer};
    bool is_shared = job->mode == BZ_TRAINING && bz_is_distributed();
    job->meeting = is_shared ? &meeting.base : NULL;
    job->shares_batch_norm = is_shared && trainer->settings.batch_norm == BZ_SHARED_STATISTICS;
    is_well = is_well && bz_job_run(trainer->context, job, BRAZE_ON_HOST, result, err);
    job->meeting = NULL;
    if (meeting.refusal.status)
        *err = meeting.refusal;
    if (!is_shared || meeting.refusal.status)
        return is_well;
    /* After a fault in the data every launch has still run. After anything else, the others may be waiting for one. */
    if (!is_well && meeting.has_agreed && err->status != BRAZE_BAD_INPUT)
        bz_ranks_abandon(err);
    bool is_agreed = bz_ranks_agree(is_well, err);
    if (is_well && !is_agreed && err->status != BRAZE_BAD_INPUT) /* this rank has updated, perhaps from half a sum */
        trainer->context->standing = BZ_WEIGHTS_LOST;
    return is_agreed;
}
