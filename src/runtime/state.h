/* The insides of models and contexts, shared by the runtime's files. */
#ifndef BZ_RUNTIME_STATE_H
#define BZ_RUNTIME_STATE_H

#include "lower/segment.h"
#include "runtime/buffers.h"
#include "runtime/plan_store.h"
#include "runtime/registry.h"

typedef struct bz_input_axis {
    int input, axis; /* the input by its position, or BZ_ABSENT */
} bz_input_axis;

/* An input that is state; see runtime/aliases.h. */
typedef struct bz_alias {
    int input, input_id;              /* its position, and its value's number */
    int output, output_id;            /* BZ_ABSENT if the input is only kept */
    int axis;                         /* along which it grows, or BZ_ABSENT */
    bool takes_blank;                 /* sizes that nothing gives may be 0 in its first value */
    bool is_window;                   /* a KV cache of fixed size, from which old positions are evicted */
    int64_t bound;                    /* that the user gave that axis, or 0 */
    bz_input_axis sizes[BZ_MAX_RANK]; /* where the first value takes each of its dimensions from */
} bz_alias;

/* An output whose target is an input, by their values' numbers; see runtime/targets.h. */
typedef struct bz_paired {
    int input_id, output_id;
} bz_paired;

/* What ended contexts have left for the next ones; see runtime/spares.c. */
typedef struct bz_spares {
    bz_mutex lock;
    struct bz_spare *latest;
} bz_spares;

struct braze_model {
    atomic_int references;
    bz_model *source;
    braze_options options;
    braze_model *original;    /* NULL, or the owner of `source` */
    braze_model *lender;      /* NULL, or the owner of its devices, its cache and its tuner */
    bz_device *device, *host; /* the same on the CPU */
    bz_weight_store *store, *host_store;
    bz_plan_options folding; /* how the host computes constants */
    bz_engine_list engines;
    bz_table preferences; /* of the nodes that have any */
    bz_budget *budget;    /* NULL without a memory limit */
    bz_cache *cache;
    bz_tuner *tuner;
    bz_value_facts *facts;
    bz_plan_store plans;
    bz_preparations preparations;
    bz_spares spares;
    BZ_LIST(bz_bound) bounds;
    BZ_LIST(bz_alias) aliases;
    char device_label[160];
    bz_text info;
    bz_error notice;
    bz_arena arena;
};

/* A shared program as one context runs it. */
typedef struct bz_program {
    bz_shared_program *shared;
    bz_plan *plan;        /* an instance of the shared one, if there is any */
    void **addresses;     /* room for those of its inputs, then its outputs */
    braze_value **held;   /* likewise, for the values behind them */
    size_t *old_bytes;    /* with state, for each output in this run: how much of its memory is the old state's */
    const void *prepared; /* for the host node at its end */
    int64_t last_run;
    bool is_unchecked;
} bz_program;

/* The programs that start at one place in a graph, the latest used first. */
typedef BZ_LIST(bz_program *) bz_programs;

/* Of a context's state, or of the weights that its jobs update. */
typedef enum bz_state_standing {
    BZ_STATE_SOUND,
    BZ_STATE_AT_RISK, /* it has been changed for good by work that may yet fail */
    BZ_STATE_LOST,    /* and that did */
    BZ_WEIGHTS_LOST,
} bz_state_standing;

struct braze_context {
    braze_model *model;
    bz_stream *stream;
    bz_buffers *buffers;
    void *arena; /* shared by all plans */
    size_t arena_bytes;
    bz_value_facts *facts;     /* the model's, or a copy once a value is exposed */
    BZ_LIST(int) results;      /* the main graph's outputs, then the exposed values */
    braze_value **inputs;      /* by position */
    bool *is_state;            /* likewise */
    BZ_LIST(int) first_values; /* the positions of the state that this run began with zeros */
    bz_journal journal;        /* of this run */
    bz_state_standing standing;
    bz_growth growth;                   /* of this run */
    BZ_LIST(braze_value *) outputs;     /* of the last run, as `results` */
    BZ_LIST(braze_value *) targets;     /* likewise, as far as any is set: see runtime/targets.h */
    BZ_LIST(bz_paired) paired;          /* of this run */
    bz_hash pairing;                    /* stands for those, and is zero for none */
    braze_value **slots;                /* by value number; all NULL between runs */
    BZ_LIST(int) filled;                /* the slots to clear when each running graph ends */
    bz_table places;                    /* of bz_programs */
    bz_programs trail;                  /* those with plans that this run has used */
    bz_programs unchecked;              /* those enqueued, and not yet looked at for faults */
    bz_table input_names, result_names; /* of the first position with each name, plus one */
    bz_watch watch;
    bz_plan_store *plans;   /* the model's, unless they are kept apart */
    struct bz_spare *spare; /* where its stream, memory and programs go when it ends */
    int64_t process;        /* that made it */
    uint64_t random_state[2];
    int64_t runs, plans_made;
    bool is_busy;         /* work has been enqueued since the last wait */
    bool overwrote_state; /* in this run, beyond what the journal keeps */
    bool is_profiling;
    bool has_planned; /* some plan of the model's was made on its stream */
};

/* Whether the options leave the device open. */
bool bz_is_automatic(const braze_options *options);
/* As bz_runtime_load, but on the devices of `lender`, if that is not NULL. */
braze_model *bz_runtime_load_beside(bz_model *source, const braze_options *options, braze_model *lender, bz_error *err);
/* As bz_context_expose, by the value's number. */
bool bz_expose_value(braze_context *context, int id, bz_error *err);
/* Fills in model->preferences, once the device and its engines are known. */
bool bz_find_preferences(braze_model *model, bz_error *err);
/* The program that fits the scope, made if there is none, and the extents at which it does. */
bz_program *bz_find_program(braze_context *context, const bz_scope *scope, int64_t *extents, bz_error *err);
/* The same for any request. */
bz_program *bz_request_program(braze_context *context, const bz_program_request *request, int64_t *extents,
                               bz_error *err);
/* Ends the programs in a context's `places`, whose work must be done. */
void bz_free_programs(bz_table *places);
/* Before its first run: the context's plans suit no other, so it neither shares any nor leaves any behind. */
bool bz_keep_plans_apart(braze_context *context, bz_error *err);
/* Gives a new context its stream and its buffers: an ended one's, with that one's arena and programs, if possible. */
bool bz_equip_context(braze_context *context, bz_error *err);
/* Takes those away again. They serve another context only if they are `sound`. */
void bz_unequip_context(braze_context *context, bool sound);
/* Frees the memory and the programs of all spares. */
void bz_empty_spares(braze_model *model);
/* Then, once the model's plans have ended. */
void bz_free_spares(braze_model *model);
bz_plan_options bz_context_plan_options(const braze_context *context);
/* The type in which the model's float32 products work. */
braze_dtype bz_activation_type(const braze_model *model);
/* Makes the context's arena at least this large. */
bool bz_grow_arena(braze_context *context, size_t bytes, bz_error *err);
/* The position of `name` among the context's results, or BZ_ABSENT with an error that lists them. */
int bz_find_result(const braze_context *context, const char *name, bz_error *err);
/* Fails if an input that has no default is not set. */
bool bz_check_inputs_set(const braze_context *context, bz_error *err);

/* Runs a graph. An input may be NULL if it has a default. Each of `outputs`, one for each result, gets a reference. */
bool bz_run_graph(braze_context *context, const bz_source_graph *graph, bz_ids results, braze_value *const *inputs,
                  braze_value **outputs, bz_error *err);
/* Fails if a failure has left the state, or a trainer's weights, half written. */
bool bz_check_standing(const braze_context *context, bz_error *err);
/* Waits for the enqueued work, and fails if any of it met a fault. */
bool bz_settle(braze_context *context, bz_error *err);
/* Fails for a tensor on another GPU than the model's. */
bool bz_check_reachable(const braze_context *context, const braze_value *value, bz_error *err);
/* Whether kernels can read and write a numeric tensor where it is. */
bool bz_suits_kernels(const braze_context *context, const braze_value *value);
/* A new reference to `value` in host memory, as the model sees it. */
braze_value *bz_to_host(braze_context *context, braze_value *value, bz_error *err);
/* A new reference to a numeric tensor where kernels can read it, with room for at least `capacity` bytes if copied. */
braze_value *bz_to_device(braze_context *context, braze_value *value, size_t capacity, bz_error *err);
/* The same, but always a copy. */
braze_value *bz_copy_to_device(braze_context *context, const braze_value *value, size_t capacity, bz_error *err);
/* A new reference to `value`, or to a copy, in memory that neither the caller's inputs nor the model own. */
braze_value *bz_detach(braze_context *context, braze_value *value, bz_error *err);

#endif
