/* The CPU's general engine: it interprets fused groups, and needs no compiler. */
#include "backends/backends.h"
#include "backends/cpu/tile/kernel.h"

static bool propose(bz_workshop *shop, const bz_problem *p, bz_choices *choices, bz_error *err) {
    (void)shop;
    if (p->anchor && !bz_op_is_composite(p->anchor->op))
        return bz_decline(err, "it has no kernel for %s", bz_op_name(p->anchor->op));
    bz_choices_add(choices, "", 0, "interpreted over tiles");
    return true;
}

static bz_kernel *build(bz_workshop *shop, const bz_problem *p, const bz_choice *choice, bz_error *err) {
    (void)choice;
    return bz_tile_kernel_create(shop->pool, p, err);
}

const bz_engine bz_cpu_fuser_engine = {.name = "fuser", .fuses = true, .propose = propose, .build = build};
