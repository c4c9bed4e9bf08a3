/* Instructions as statements, and accesses as the widest packets that their alignment allows. */
#include "backends/gpu/fuser/body.h"

#include <string.h>

bool bz_body_begin(bz_body *b, bz_text *out, const bz_nest *nest, const bz_problem *p, bz_error *err) {
    *b = (bz_body){out, nest, p};
    b->slots = bz_allocate((size_t)nest->count, sizeof(bz_slot), err);
    b->by_lane = b->slots ? bz_allocate(2 * (size_t)nest->count, sizeof(bz_lanes), err) : NULL;
    b->by_copy = b->by_lane ? b->by_lane + nest->count : NULL;
    b->exact = b->by_lane ? bz_nest_exactness(nest, err) : NULL;
    return b->exact != NULL;
}

void bz_body_free(bz_body *b) {
    bz_free(b->slots);
    bz_free(b->by_lane);
    bz_free(b->exact);
}

void bz_body_reset(bz_body *b, const bz_schedule *schedule, unsigned copy_axes) {
    b->schedule = *schedule;
    b->copy_axes = copy_axes;
    memset(b->slots, 0, (size_t)b->nest->count * sizeof(bz_slot));
    bz_nest_lanes(b->nest, schedule->axis, schedule->lanes, b->by_lane);
    bz_nest_lanes(b->nest, schedule->cross_axis, schedule->copies, b->by_copy);
}

void bz_body_forget(bz_body *b, unsigned axes) {
    for (int at = 0; at < b->nest->count; at++)
        if (b->nest->instructions[at].varies & axes)
            b->slots[at] = (bz_slot){0};
}

/* Variables. */

static bool has_copies(const bz_body *b, int at) { return (b->nest->instructions[at].varies & b->copy_axes) != 0; }

bool bz_body_has_lanes(const bz_body *b, int at) {
    return b->schedule.lanes > 1 && !bz_lanes_step_by(b->by_lane[at], 0);
}

static bool is_index(const bz_instruction *i) { return i->opcode <= BZ_DO_REMAINDER; }

static bz_phrase variable(const bz_body *b, int at, const char *u, const char *l) {
    return bz_say("v%d%s%s", at, has_copies(b, at) ? bz_say("[%s]", u).text : "",
                  bz_body_has_lanes(b, at) ? bz_say("[%s]", l).text : "");
}

bz_phrase bz_body_value(const bz_body *b, int at, const char *u, const char *l) {
    return bz_say("%s%s", is_index(&b->nest->instructions[at]) ? "(bz_i64)(bz_offset)" : "",
                  variable(b, at, u, l).text);
}

static void declare(bz_body *b, int at) {
    const bz_instruction *i = &b->nest->instructions[at];
    bz_print(b->out, "    bz_%s %s;", is_index(i) ? "index" : bz_held_suffix(i->type),
             variable(b, at, bz_say("%d", b->schedule.copies).text, bz_say("%d", b->schedule.lanes).text).text);
    b->slots[at].known = true;
}

void bz_body_assign(bz_body *b, int at) {
    declare(b, at);
    if (has_copies(b, at))
        bz_print(b->out, " BZ_FOR(u, %d)", b->schedule.copies);
    if (bz_body_has_lanes(b, at))
        bz_print(b->out, " BZ_FOR(l, %d)", b->schedule.lanes);
    bz_print(b->out, " %s = ", variable(b, at, "u", "l").text);
}

/* Accesses. */

/* A thread's part of an access, as runs of neighbouring elements. Element `e` of run `r` is at copy `u` and lane `l`.
 */
typedef struct access {
    int runs, length;
    int packet; /* elements */
    bz_phrase u, l;
} access;

/* With the whole cross axis in each thread, the offset's multiple at the first copy and lane. */
static int woven_multiple(const bz_body *b, const bz_instruction *sum) {
    int64_t multiple = BZ_ANY_MULTIPLE;
    for (int t = 0; t < sum->term_count; t++) {
        int value = sum->terms[t].value;
        int64_t own = value == BZ_NONE ? 1 : bz_max(b->by_lane[value].multiple, b->by_copy[value].multiple);
        multiple = bz_min(multiple, own * bz_multiple_of(sum->terms[t].stride.factor));
    }
    return (int)multiple;
}

static access plan_access(const bz_body *b, int at) {
    const bz_instruction *i = &b->nest->instructions[at];
    int offset = i->arguments[0];
    int copies = has_copies(b, at) ? b->schedule.copies : 1, lanes = bz_body_has_lanes(b, at) ? b->schedule.lanes : 1;
    bz_lanes by_lane = b->by_lane[offset], by_copy = b->by_copy[offset];
    bool lanes_agree = i->guard == BZ_NONE || !bz_body_has_lanes(b, i->guard);
    bool copies_follow = b->schedule.layout == BZ_LAYOUT_TILES && bz_lanes_step_by(by_copy, 1) &&
                         (i->guard == BZ_NONE || bz_lanes_step_by(b->by_copy[i->guard], 0));
    access a = {copies * lanes, 1, 1, bz_say("r / %d", lanes), bz_say("r %% %d", lanes)};
    if (bz_lanes_step_by(by_lane, 1) && lanes_agree)
        a = (access){copies, lanes, by_lane.multiple, {"r"}, {"e"}};
    else if (copies_follow && lanes_agree && bz_lanes_step_by(by_lane, copies))
        a = (access){1, copies * lanes, woven_multiple(b, &b->nest->instructions[offset]), bz_say("e %% %d", copies),
                     bz_say("e / %d", copies)};
    else if (copies_follow)
        a = (access){lanes, copies, by_copy.multiple, {"e"}, {"r"}};
    int64_t start = i->opcode == BZ_DO_LOAD ? b->problem->inputs[i->as.operand].offset : 0;
    a.packet =
        (int)bz_min(bz_min(a.packet, BZ_PACKET_BYTES / bz_dtype_size(i->type)), bz_multiple_of(a.length | start));
    return a;
}

static void fetch(bz_body *b, int at) {
    const bz_instruction *i = &b->nest->instructions[at];
    access a = plan_access(b, at);
    bool guarded = i->guard != BZ_NONE;
    bz_print(b->out, "    BZ_FETCH%s(bz_packet%d, p%d, %d, %d, %d, in%d + (bz_offset)%s%s)\n",
             guarded ? "_OR_ZERO" : "", a.packet * bz_dtype(i->type)->size, at, a.runs, a.length, a.packet,
             i->as.operand, variable(b, i->arguments[0], a.u.text, a.l.text).text,
             guarded ? bz_say(", %s", variable(b, i->guard, a.u.text, a.l.text).text).text : "");
    b->slots[at].fetched = true;
}

static void decode(bz_body *b, int at) {
    const bz_dtype_info *type = bz_dtype(b->nest->instructions[at].type);
    access a = plan_access(b, at);
    declare(b, at);
    bz_print(b->out, " BZ_UNPACK(%s, p%d, %d, %d, %d, bz_decode_%s, bz_take%d)\n",
             variable(b, at, a.u.text, a.l.text).text, at, a.runs, a.length, a.packet, type->name, type->size);
}

bz_packer bz_packer_for(braze_dtype type, int count) {
    const bz_dtype_info *info = bz_dtype(type);
    bool pairs = count > 1 && (type == BRAZE_FLOAT16 || type == BRAZE_BFLOAT16);
    return (bz_packer){pairs ? "BZ_PACK_PAIRS" : "BZ_PACK",
                       bz_say("bz_encode_%s%s, bz_put%d", pairs ? "pair_" : "", info->name, info->size)};
}

void bz_body_store(bz_body *b, int at, const char *condition) {
    const bz_instruction *i = &b->nest->instructions[at];
    const bz_dtype_info *type = bz_dtype(i->type);
    access a = plan_access(b, at);
    bz_packer packer = bz_packer_for(i->type, a.packet);
    bz_print(b->out, "    BZ_STORE(bz_packet%d, bz_%s, %d, %d, %d, out%d + (bz_offset)%s, %s, %s, %s, %s, %s)\n",
             a.packet * type->size, bz_held_suffix(i->type), a.runs, a.length, a.packet, i->as.operand,
             variable(b, i->arguments[0], a.u.text, a.l.text).text,
             bz_body_value(b, i->arguments[1], a.u.text, a.l.text).text, a.u.text, condition, packer.macro,
             packer.functions.text);
}

/* Arithmetic. */

static void print_sum(const bz_body *b, const bz_instruction *sum, const char *l) {
    bz_print(b->out, "%s", sum->term_count ? "" : "0");
    for (int t = 0; t < sum->term_count; t++) {
        const bz_term *term = &sum->terms[t];
        bz_print(b->out, "%s%s", t ? " + " : "", bz_say_stride(b->nest->graph, &term->stride).text);
        if (term->value != BZ_NONE)
            bz_print(b->out, " * (bz_index)%s", variable(b, term->value, "u", l).text);
    }
}

/* A sum that is fused with a product before it may then fall on the other side of a tie. */
static bool quantises(const bz_nest *nest) {
    for (int i = 0; i < nest->count; i++)
        if (nest->instructions[i].opcode == BZ_DO_MAP && nest->instructions[i].as.function == BZ_ROUND)
            return true;
    return false;
}

static bz_phrase say_map(const bz_body *b, const bz_instruction *i, const char *l) {
    bz_phrase arguments[3];
    bz_phrase fault =
        i->guard == BZ_NONE ? bz_say("fault") : bz_say("%s ? fault : 0", variable(b, i->guard, "u", l).text);
    bz_call call = {i->as.function, .to = i->type, .fault = fault.text, .quick = !b->exact[i - b->nest->instructions]};
    for (int a = 0; a < 3 && i->arguments[a] != BZ_NONE; a++) {
        arguments[a] = bz_body_value(b, i->arguments[a], "u", l);
        call.arguments[a] = arguments[a].text;
        call.from = b->nest->instructions[i->arguments[a]].type;
    }
    bool adds = call.function == BZ_ADD, is_sum = (adds || call.function == BZ_SUB) && bz_is_float(i->type);
    if (is_sum && (quantises(b->nest) || (!adds && b->nest->instructions[i->arguments[1]].opcode == BZ_DO_REDUCE)))
        return bz_say("bz_lone_sub_%s(%s, %s(%s))", bz_held_suffix(i->type), call.arguments[0], adds ? "-" : "",
                      call.arguments[1]);
    return bz_say_call(&call);
}

static bz_phrase say_against_size(const bz_body *b, const bz_instruction *i, const char *l) {
    bz_phrase index = variable(b, i->arguments[0], "u", l), size = bz_say_dim(b->nest->graph, i->as.size);
    if (i->opcode == BZ_DO_WITHIN)
        return bz_say("%s < %s", index.text, size.text);
    if (i->as.size.scale)
        size = bz_say("(%s ? %s : 1)", size.text, size.text);
    return bz_say("%s %c %s", index.text, i->opcode == BZ_DO_QUOTIENT ? '/' : '%', size.text);
}

static void compute(bz_body *b, int at) {
    const bz_instruction *i = &b->nest->instructions[at];
    bool lanes = bz_body_has_lanes(b, at);
    const char *l = lanes ? "l" : "0";
    bz_body_assign(b, at);
    switch (i->opcode) {
    case BZ_DO_AXIS:
        bz_print(b->out, "a%d%s%s", i->as.axis, has_copies(b, at) ? "[u]" : "", lanes ? " + l" : "");
        break;
    case BZ_DO_SUM: print_sum(b, i, l); break;
    case BZ_DO_CONSTANT: bz_print(b->out, "%s", bz_say_constant(i->type, i->as.constant).text); break;
    case BZ_DO_MAP: bz_print(b->out, "%s", say_map(b, i, l).text); break;
    default: bz_print(b->out, "%s", say_against_size(b, i, l).text);
    }
    bz_print(b->out, ";\n");
}

/* Order. */

void bz_body_want_sources(bz_body *b, int at) {
    const bz_instruction *i = &b->nest->instructions[at];
    for (int slot = 0; slot < bz_source_count(i); slot++) {
        int source = bz_source(i, slot);
        if (source != BZ_NONE) {
            b->slots[source].wanted = true;
            b->slots[source].addresses |= b->slots[at].addresses || i->opcode == BZ_DO_LOAD;
        }
    }
}

static void print_wanted(bz_body *b, unsigned postponed, bool only_loads) {
    for (int at = b->nest->count - 1; at >= 0; at--)
        if (b->slots[at].wanted && !b->slots[at].known)
            bz_body_want_sources(b, at);
    for (int at = 0; at < b->nest->count; at++) {
        const bz_instruction *i = &b->nest->instructions[at];
        const bz_slot *slot = &b->slots[at];
        if (!slot->wanted || slot->known || i->varies & postponed)
            continue;
        if (i->opcode == BZ_DO_LOAD && !slot->fetched)
            fetch(b, at);
        if (slot->addresses || !only_loads)
            (i->opcode == BZ_DO_LOAD ? decode : compute)(b, at);
    }
}

void bz_body_print(bz_body *b, unsigned postponed) {
    print_wanted(b, postponed, true);
    print_wanted(b, postponed, false);
}

void bz_body_preload(bz_body *b) {
    for (int at = 0; at < b->nest->count; at++) {
        const bz_instruction *i = &b->nest->instructions[at];
        bool is_load = i->opcode == BZ_DO_LOAD;
        bool early =
            is_load ? bz_is_constant(b->problem->inputs[i->as.operand].value) : i->phase == 0 && !bz_can_fault(i);
        for (int slot = 0; slot < bz_source_count(i); slot++)
            early = early && (bz_source(i, slot) == BZ_NONE || b->slots[bz_source(i, slot)].early);
        b->slots[at].early = early;
        b->slots[at].wanted = early && is_load;
    }
    print_wanted(b, 0, true);
    for (int at = 0; at < b->nest->count; at++)
        b->slots[at].wanted = false;
}
