/* Fitting recurrent/cells.cuh to a layer. */
#include "backends/gpu/recurrent/cells.h"

#include "fusion/stride.h"
#include "ir/cells.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char bz_text_of_recurrent_cells[], bz_text_of_recurrent_clear[];

typedef enum exchange { IN_BLOCK, IN_CLUSTER, IN_GRID, BY_LAUNCH, EXCHANGES } exchange;

enum {
    MOST_THREADS = 256,   /* so that each may have 255 registers, */
    MOST_REGISTERS = 176, /* of which these are for weights and sums */
    WIDEST_TEAM = 32,
    MOST_ROWS = 16,
    PORTABLE_CLUSTER = 8,
    MOST_STATIC_BYTES = 40 << 10,
    MOST_POLLS = 8,  /* that a thread has in flight */
    STEPS_AHEAD = 8, /* that hide a read from device memory */
    CHOICES_OF_EXCHANGE = 3,
};

typedef struct recipe {
    int32_t exchange, team, rows;
} recipe;

typedef struct layout {
    recipe r;
    int64_t units, gates, slots, sums; /* the last two as in the kernel */
    int64_t chunks, threads, blocks;   /* the last, of a crew */
    int64_t vector_bytes;              /* of one buffer */
    int64_t crews;                     /* that are launched */
    double cycles;
} layout;

static int64_t jobs_for(const bz_problem *p, int64_t batch, int64_t rows) {
    return bz_size(p->inputs[BZ_CELLS_R].value, 0).constant * bz_ceil_div(batch, rows);
}

/* Of a step. A block's instructions are estimated from their rates on one processor: four waves of multiplications in a
 * cycle, 128 bytes of shared memory, or one wave of shuffles. An exchange has a latency, and a price for each number.
 */
static double estimate(const bz_gpu_properties *gpu, const bz_problem *p, const layout *l) {
    static const struct {
        double latency, each;
    } exchanges[] = {
        [IN_BLOCK] = {300, 0}, [IN_CLUSTER] = {500, 1}, [IN_GRID] = {2400, 0.4}, [BY_LAUNCH] = {5000, 0.4}};
    double rows = l->r.rows, team = l->r.team, waves = (double)l->threads / 32, chunks = (double)l->chunks;
    double products = rows * (double)l->gates * chunks * waves,
           loads = rows * (double)l->slots * chunks * waves * fmax(team / 8, 1);
    double shuffles = (double)l->sums * (rows - 1 + log2(team / rows)) * waves + 25 * log2(team);
    double fetches = l->r.exchange == BY_LAUNCH ? 16 * (double)l->gates * chunks * waves : 0;
    double work = fmax(products, loads) + shuffles + fetches +
                  exchanges[l->r.exchange].each * (double)(l->units * l->slots) * rows;
    double latency = exchanges[l->r.exchange].latency;
    int64_t jobs = jobs_for(p, bz_dim_example(p->graph, bz_size(p->inputs[BZ_CELLS_H].value, 1)), l->r.rows);
    /* A cluster lies within one group of processors, which leaves some of those over. */
    int64_t processors = l->r.exchange == IN_CLUSTER ? gpu->processors * 7 / 8 : gpu->processors;
    if (l->r.exchange == BY_LAUNCH)
        return latency + work * (double)bz_ceil_div(jobs * l->blocks, processors);
    return (latency + work) * (double)bz_ceil_div(jobs, bz_max(processors / l->blocks, 1));
}

static layout lay_out(const bz_gpu_properties *gpu, const bz_problem *p, recipe r) {
    bool backward = p->anchor->as.cells.backward;
    layout l = {r, bz_size(p->inputs[BZ_CELLS_R].value, 3).constant, bz_cell_gates(p->anchor->as.cells.kind)};
    l.slots = backward ? l.gates : 1;
    l.sums = backward ? 1 : l.gates;
    l.chunks = bz_ceil_div(l.units, 4 * (int64_t)r.team);
    l.threads = bz_min(bz_round_up(l.units * r.team, gpu->wave), MOST_THREADS);
    l.blocks = bz_ceil_div(l.units * r.team, l.threads);
    l.vector_bytes = l.slots * r.rows * l.chunks * 4 * r.team * (int64_t)sizeof(float);
    l.crews = jobs_for(p, bz_dim_bound(p->graph, bz_size(p->inputs[BZ_CELLS_H].value, 1)), r.rows);
    if (r.exchange == IN_GRID)
        l.crews = bz_min(l.crews, gpu->processors / l.blocks);
    l.cycles = estimate(gpu, p, &l);
    return l;
}

static bool fits(const bz_gpu_properties *gpu, const layout *l) {
    if (l->r.exchange == BY_LAUNCH)
        return true;
    if (l->gates * l->chunks * 4 + l->sums * l->r.rows > MOST_REGISTERS ||
        (l->blocks == 1) != (l->r.exchange == IN_BLOCK))
        return false;
    if (l->r.exchange == IN_GRID)
        return gpu->cooperates && l->crews > 0 && l->vector_bytes <= gpu->shared_bytes;
    return 2 * l->vector_bytes <= MOST_STATIC_BYTES &&
           (l->r.exchange == IN_BLOCK || (gpu->capability >= 90 && l->blocks <= PORTABLE_CLUSTER));
}

static int by_cycles(const void *a, const void *b) {
    const layout *x = a, *y = b;
    return x->cycles != y->cycles ? (x->cycles > y->cycles) - (x->cycles < y->cycles)
                                  : memcmp(&x->r, &y->r, sizeof x->r);
}

bool bz_propose_cells(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err) {
    static const char *const names[] = {"one block", "a cluster", "a cooperative grid", "a launch for each step"};
    const bz_view *x = &p->inputs[BZ_CELLS_X];
    if (p->anchor->input_count > BZ_CELLS_W)
        return bz_decline(err, "it takes a projected input only");
    if (!bz_view_is_dense(p->graph, &p->inputs[BZ_CELLS_R]) ||
        !(bz_stride_is(&x->strides[3], 1) || bz_shape_bound(p->graph, &x->value->shape) == 0 ||
          bz_dim_is(bz_size(x->value, 3), 1)))
        return bz_decline(err, "its input or its weights are not contiguous");
    layout layouts[EXCHANGES * 25]; /* five teams by five heights */
    size_t count = 0;
    int64_t batch = bz_dim_bound(p->graph, bz_size(p->inputs[BZ_CELLS_H].value, 1));
    for (recipe r = {0}; r.exchange < EXCHANGES; r.exchange++)
        for (r.team = 2; r.team <= WIDEST_TEAM; r.team *= 2)
            for (r.rows = 1; r.rows <= bz_min(r.team, MOST_ROWS) && r.rows < 2 * batch; r.rows *= 2) {
                layouts[count] = lay_out(gpu, p, r);
                count += fits(gpu, &layouts[count]);
            }
    qsort(layouts, count, sizeof *layouts, by_cycles);
    int offered[EXCHANGES] = {0};
    for (const layout *l = layouts; l < layouts + count; l++)
        if (offered[l->r.exchange]++ < CHOICES_OF_EXCHANGE)
            bz_choices_add(choices, &l->r, sizeof l->r, "%s, %d threads to a unit, %d row%s", names[l->r.exchange],
                           l->r.team, l->r.rows, l->r.rows > 1 ? "s" : "");
    return true;
}

static void define_operands(bz_pipeline *pipeline) {
    static const char *const inputs[] = {"X", NULL, "EXTRA", "H", "C", "LENGTH"};
    static const char *const results[] = {"OUT_SEQUENCE", "OUT_LAST_H", "OUT_LAST_C", "OUT_TRACE"};
    const bz_problem *p = pipeline->problem;
    for (int i = 0; i < p->input_count; i++)
        for (int axis = 0; inputs[i] && axis < p->inputs[i].value->shape.rank; axis++)
            bz_define_stride(pipeline, bz_say("%s_STRIDE%d", inputs[i], axis).text, &p->inputs[i], axis);
    for (int result = 0; result < BZ_CELLS_RESULTS; result++) {
        int at = 0;
        while (at < p->output_count && p->outputs[at].value->as.result != result)
            at++;
        bz_define(pipeline, results[result], "((bz_f32 *)%s)", at < p->output_count ? bz_say("out%d", at).text : "0");
    }
    bz_define_dim(pipeline, "SIZE_T", bz_size(p->inputs[BZ_CELLS_X].value, 0));
    bz_define_dim(pipeline, "SIZE_B", bz_size(p->inputs[BZ_CELLS_X].value, 1));
}

void bz_add_cells(bz_pipeline *pipeline, const bz_choice *choice) {
    const bz_problem *p = pipeline->problem;
    recipe r;
    memcpy(&r, choice->recipe, sizeof r);
    layout l = lay_out(pipeline->gpu, p, r);
    bz_cell kind = p->anchor->as.cells.kind;
    int64_t numbers = l.slots * r.rows * l.units, letters = l.crews * 2 * numbers;
    const struct {
        const char *name;
        int64_t value;
    } constants[] = {
        {"IN_BLOCK", r.exchange == IN_BLOCK},
        {"IN_CLUSTER", r.exchange == IN_CLUSTER},
        {"IN_GRID", r.exchange == IN_GRID},
        {"BY_LAUNCH", r.exchange == BY_LAUNCH},
        {"BACKWARD", p->anchor->as.cells.backward},
        {"FIRST_COUNTS_DOWN", bz_cells_count_down(p->anchor, 0)},
        {"RESETS_FIRST", kind == BZ_CELL_GRU_RESET_FIRST},
        {"IS_RELU", kind == BZ_CELL_RELU},
        {"DIRECTIONS", bz_size(p->inputs[BZ_CELLS_R].value, 0).constant},
        {"GATES", l.gates},
        {"UNITS", l.units},
        {"TEAM", r.team},
        {"ROUNDS", __builtin_ctz((unsigned)r.team)},
        {"ROWS", r.rows},
        {"CHUNKS", l.chunks},
        {"BLOCKS", l.blocks},
        {"POLLS", bz_min(bz_ceil_div(numbers, l.threads), MOST_POLLS)},
        {"STEPS_AHEAD", STEPS_AHEAD},
    };
    for (size_t i = 0; i < BZ_COUNT(constants); i++)
        bz_define(pipeline, constants[i].name, "%" PRId64, constants[i].value);
    define_operands(pipeline);
    bz_stage stage = {"cells", l.crews * l.blocks, (int)l.threads};
    if (r.exchange == IN_CLUSTER)
        stage.cluster = (int)l.blocks;
    if (r.exchange == IN_GRID) {
        stage.is_cooperative = true;
        stage.shared_bytes = (int)l.vector_bytes;
        pipeline->workspace = (size_t)letters * sizeof(uint64_t);
        bz_define(pipeline, "LETTERS", "%" PRId64, letters);
        bz_pipeline_add(pipeline, (bz_stage){"clear_cells", bz_ceil_div(letters, MOST_THREADS), MOST_THREADS},
                        bz_text_of_recurrent_clear);
    }
    if (r.exchange == BY_LAUNCH) {
        bz_dim turns_in_step = bz_dim_of(kind == BZ_CELL_GRU_RESET_FIRST ? 2 : 1);
        stage.more_turns = bz_dim_mul(p->graph, bz_size(p->inputs[BZ_CELLS_X].value, 0), turns_in_step);
        pipeline->workspace = (size_t)(l.crews * 2 * (l.vector_bytes + l.vector_bytes / l.slots));
    }
    bz_pipeline_add(pipeline, stage, bz_text_of_recurrent_cells);
}
