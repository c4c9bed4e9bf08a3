#include "lower/lowering.h"
#include "lower/ops/cpu/cpu.h"

bool bz_defer_on_cpu(bz_site *n) {
    const bz_lowering *l = n->lowering;
    /* A node within another would take that one to the host, and a variant of the operator has no host function. */
    if (!l->scope->is_on_cpu || bz_rejected(n) || n->node != &l->scope->graph->nodes[l->segment->stop] ||
        bz_may_be_differentiated(n))
        return false;
    bool reads_data = false;
    for (int i = 0; i < n->node->inputs.count; i++)
        reads_data |= bz_has_input(n, i) && bz_in(n, i)->dependence == BZ_ON_DATA;
    if (reads_data)
        bz_defer_to_host(n);
    return reads_data;
}
