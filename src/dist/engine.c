/* The engine for collectives. */
#include "dist/dist.h"
#include "ir/collective.h"

static bool propose(bz_workshop *shop, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)shop;
    for (int i = 0; i < p->input_count; i++)
        if (!bz_view_is_dense(p->graph, &p->inputs[i]))
            return bz_decline(err, "input %d is not dense", i);
    if (bz_launched_ranks().count > 1)
        return bz_decline(err, "it takes one rank only");
    bz_choices_add(choices, "", 0, "one rank");
    return true;
}

static bool copy_input(bz_kernel *kernel, const bz_launch *l, bz_error *err) {
    (void)kernel;
    return l->stream->device->calls->copy(l->stream, l->outputs[0].data, l->inputs[0].data,
                                          bz_tensor_bytes(&l->outputs[0]), BZ_WITHIN_DEVICE, err);
}

static void destroy(bz_kernel *kernel) { bz_free(kernel); }

static bz_kernel *build(bz_workshop *shop, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)shop, (void)choice;
    if (bz_is_collective(p->anchor, BZ_COLLECTIVE_AWAIT)) {
        bz_error_set(err, BRAZE_UNSUPPORTED, "one rank has nothing to await");
        return NULL;
    }
    bz_kernel *kernel = bz_allocate(1, sizeof *kernel, err);
    if (kernel)
        *kernel = (bz_kernel){.launch = copy_input, .destroy = destroy};
    return kernel;
}

const bz_engine bz_collective_engine = {.name = "ranks", .propose = propose, .build = build};
