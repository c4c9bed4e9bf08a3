/* Running a tile whose operands are far larger than the caches.
 *
 * Step by step, such a tile reads one input, then the next, and then writes, and memory is idle in between. So the
 * steps are resolved once into a list of calls, which is then run on a few cache lines at a time. On Zen 3 that takes
 * x*2 - y*3 + 1 from half of a copy's bandwidth to most of it. */
#include "backends/cpu/tile/program.h"

enum {
    MOST_STEPS = 32,
    CHUNK = 384,  /* elements: fewer do not repay the calls, and more leave memory idle */
    AHEAD = 3072, /* bytes by which the prefetches lead */
    LINE = 64,
};

/* Without a primitive, it stores its first argument. */
typedef struct call {
    bz_primitive *primitive;
    bz_strip strip;
    int64_t advances[3], out_advance; /* bytes for each element: 0 in a buffer, which each chunk fills anew */
    bool is_wide;
} call;

typedef struct recipe {
    call calls[MOST_STEPS];
    int64_t advances[MOST_STEPS]; /* by step */
    struct source {
        uintptr_t start;
        int64_t size;
    } sources[MOST_STEPS];
    int call_count, source_count;
    int64_t head; /* elements before the last output's first whole line */
} recipe;

static bool add_load(const bz_frame *f, const bz_tile_step *step, int at, recipe *r) {
    const bz_tile_value *index = &f->values[step->in[0]];
    char *data = (char *)f->launch->inputs[step->operand].data + index->base * step->size;
    f->values[at] = (bz_tile_value){.data = data, .wide = index->per_column != 0};
    r->advances[at] = index->per_column * step->size;
    if (index->per_column)
        r->sources[r->source_count++] = (struct source){(uintptr_t)data, step->size};
    return step->in[1] == BZ_NONE && !index->data && (uint64_t)index->per_column <= 1 &&
           (uintptr_t)data % (uintptr_t)step->size == 0;
}

static void add_map(const bz_frame *f, const bz_tile_step *step, int at, recipe *r) {
    call *c = &r->calls[r->call_count++];
    *c = (call){step->primitive, {bz_frame_buffer(f, step->buffer), .operation = &step->operation, f->launch->fault}};
    unsigned wide = 0;
    for (int k = 0; k < 3 && step->in[k] != BZ_NONE; k++) {
        c->strip.in[k] = f->values[step->in[k]].data;
        c->advances[k] = r->advances[step->in[k]];
        wide |= (unsigned)f->values[step->in[k]].wide << k;
    }
    c->strip.uniform = ~wide;
    c->is_wide = wide != 0;
    f->values[at] = (bz_tile_value){.data = c->strip.out, .wide = c->is_wide};
}

static bool add_store(const bz_frame *f, const bz_tile_step *step, recipe *r) {
    const bz_tile_value *index = &f->values[step->in[0]], *value = &f->values[step->in[1]];
    char *to = (char *)f->launch->outputs[step->operand].data + index->base * step->size;
    r->calls[r->call_count++] = (call){NULL, {to, {value->data}}, {r->advances[step->in[1]]}, step->size, true};
    r->head = (int64_t)(-(uintptr_t)to % LINE) / step->size;
    return step->streams && index->per_column == 1 && value->wide;
}

static bool resolve(bz_frame *f, recipe *r) {
    bool fits = f->rows == 1 && f->program->steps.count <= MOST_STEPS;
    r->head = r->call_count = r->source_count = 0;
    for (int at = 0; fits && at < (int)f->program->steps.count; at++) {
        const bz_tile_step *step = &f->program->steps.items[at];
        r->advances[at] = 0;
        switch (step->kind) {
        case BZ_STEP_CONSTANT: f->values[at] = (bz_tile_value){.data = (char *)step->element}; break;
        case BZ_STEP_LOAD: fits = add_load(f, step, at, r); break;
        case BZ_STEP_MAP:
        case BZ_STEP_SELECT: add_map(f, step, at, r); break;
        case BZ_STEP_STORE: fits = add_store(f, step, r); break;
        case BZ_STEP_SUM:
            for (int k = 0; k < step->term_count; k++)
                fits &= f->program->terms.items[step->first_term + k].step == BZ_NONE;
            if (fits)
                bz_frame_run_index(f, step, &f->values[at]);
            break;
        default: fits = false;
        }
    }
    return fits && r->call_count > 0;
}

static inline void prefetch(const recipe *r, int64_t first, int64_t count) {
    for (const struct source *s = r->sources; s < r->sources + r->source_count; s++) {
        uintptr_t at = s->start + first * s->size + AHEAD;
        for (uintptr_t end = at + count * s->size; at < end; at += LINE)
            __builtin_prefetch((const void *)at);
    }
}

static inline void run_call(const bz_frame *f, const call *c, int64_t first, int64_t count) {
    bz_strip strip = c->strip;
    strip.count = c->is_wide ? count : 1;
    for (int k = 0; k < 3; k++)
        strip.in[k] = (const void *)((uintptr_t)strip.in[k] + first * c->advances[k]);
    if (c->primitive)
        c->primitive(&strip);
    else
        f->program->vectors->stream((char *)strip.out + first * c->out_advance, strip.in[0], count * c->out_advance);
}

bool bz_frame_stream(bz_frame *f) {
    recipe r;
    if (!resolve(f, &r))
        return false;
    int64_t count = r.head;
    int64_t share = bz_round_up(bz_ceil_div(CHUNK, r.call_count), LINE / sizeof(float)); /* to prefetch at each call */
    for (int64_t done = 0; done < f->columns; done += count, count = 0) {
        count = bz_min(count ? count : CHUNK, f->columns - done);
        for (int i = 0; i < r.call_count; i++) {
            prefetch(&r, done + i * share, share);
            run_call(f, &r.calls[i], done, count);
        }
    }
    return true;
}
