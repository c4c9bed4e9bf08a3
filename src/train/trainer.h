/* The insides of a trainer, shared by its files. */
#ifndef BZ_TRAIN_TRAINER_H
#define BZ_TRAIN_TRAINER_H

#include "runtime/whole.h"
#include "train/training.h"

enum {
    BZ_CROSS_ENTROPY,
    BZ_BINARY_CROSS_ENTROPY,
    BZ_SQUARED_ERROR,
    BZ_LAMBDA_RANK,
    BZ_LINEAR_LAMBDA_RANK,
    BZ_OUTPUT_AS_LOSS
};
enum { BZ_SGD, BZ_ADAM, BZ_ADAMW, BZ_ADAGRAD };
enum { BZ_EXACT_EMBEDDINGS, BZ_LAZY_EMBEDDINGS };
enum { BZ_CONSTANT_RATE, BZ_LINEAR_RATE, BZ_COSINE_RATE };
enum { BZ_LOCAL_STATISTICS, BZ_SHARED_STATISTICS };

/* docs/training.md describes them. */
typedef struct bz_training_settings {
    int loss, optimizer, schedule, embeddings, batch_norm;
    const char *loss_of, *freeze, *also_train; /* the caller's, and NULL once the trainer is made */
    double lr, momentum, beta1, beta2, epsilon, weight_decay, clip_norm;
    int64_t class_axis, warmup_steps, total_steps, seed;
} bz_training_settings;

enum { BZ_MOST_MOMENTS = 2 };

/* A tensor that stays on the device between steps. */
typedef struct bz_state {
    int source;         /* the model's value that it is, or is a moment of */
    int moment;         /* counted from 1; 0 for the value itself, which its moments follow */
    bool is_statistic;  /* of a batch norm, so that it has no gradient and no moments */
    bool channels_last; /* a convolution's weights are kept as its kernels read them, not as files have them */
    braze_value *value;
} bz_state;

/* An initializer that is trained, or could be. */
typedef struct bz_candidate {
    int source;
    bool is_statistic, channels_last;
    bool is_chosen;   /* by the rules, or by the settings */
    bool is_resumed;  /* the loaded checkpoint has it, so it is trained in any case */
    bool is_optional; /* a checkpoint of this model may lack it */
} bz_candidate;

struct braze_trainer {
    braze_context *context;
    bz_training_settings settings;
    int output;                       /* the value that the loss is of */
    braze_dtype real;                 /* of all state: float64 if a weight is, and otherwise float32 */
    int moment_count;                 /* of each weight */
    bool scales_loss;                 /* since some gradients are float16 */
    BZ_LIST(bz_candidate) candidates; /* in the order of the model's values, as is the state */
    BZ_LIST(bz_state) state;
    bz_progress progress;
    bz_score last_score; /* for the API to hand out */
    uint32_t meetings;   /* with the other ranks, at which all would run a step alike */
};

/* A step's operands are the state, the model's inputs, the random state, any labels, and last a vector of these. */
enum { BZ_RATE, BZ_FIRST_CORRECTION, BZ_SECOND_CORRECTION, BZ_LOSS_SCALE, BZ_FACTOR_COUNT };
/* Its one output of its own is a vector of these. A step changes no state unless the loss and the norm are finite, and
 * there are no faults and no labels past the classes. */
enum { BZ_LOSS, BZ_ACCURACY, BZ_LABELS_COUNTED, BZ_LABELS_PAST_CLASSES, BZ_FAULTS, BZ_GRADIENT_NORM, BZ_REPORT_COUNT };
enum { BZ_MOST_LOSS_SCALE_EXPONENT = 24 };

/* train/settings.c */
bool bz_parse_training_settings(const char *const *words, bz_training_settings *settings, bz_error *err);

/* train/state.c */
/* Chooses the weights and the statistics, and puts them and their moments on the device. */
bool bz_create_state(braze_trainer *trainer, bz_error *err);
/* Makes the state that of the chosen candidates and those set in `resumed`, which may be NULL. What stays keeps its
 * value, and a failure changes nothing. */
bool bz_arrange_state(braze_trainer *trainer, const bool *resumed, bz_error *err);
static inline int bz_state_count(const braze_trainer *trainer, const bz_candidate *candidate) {
    return candidate->is_statistic ? 1 : 1 + trainer->moment_count;
}
/* A piece of state on the host, shaped as the model has it, in any float type. */
braze_value *bz_read_state(braze_trainer *trainer, const bz_state *state, braze_dtype type, bz_error *err);
/* Host memory, for bz_free, through which pieces of up to so many elements go to a GPU. On the CPU it is left NULL. */
bool bz_make_staging(const braze_trainer *trainer, int64_t elements, void **staging, bz_error *err);
/* Sets a piece to such a tensor, or with NULL to what it was when the trainer was made. It takes no memory and tries a
 * failed copy again, so it fails only on a lost device. */
bool bz_write_state(braze_trainer *trainer, const bz_state *state, const bz_tensor *tensor, void *staging,
                    bz_error *err);
/* A host copy of a float tensor, as another float type. */
braze_value *bz_converted(const bz_tensor *tensor, braze_dtype type, bz_error *err);

/* train/layers.c: for each of the model's values, whether a layer uses it as a weight or a bias. For bz_free. */
bool *bz_find_layer_weights(const bz_model *model, bz_error *err);

/* train/losses.c */
/* Sets the loss in `report`, and what else the labels tell. */
void bz_score_output(bz_graph *g, const bz_training_settings *s, bz_value y, bz_value labels, bz_value *report);
bz_value bz_over_all(bz_graph *g, bz_reduction kind, bz_value x); /* a scalar */

/* train/faults.c: a scalar that is 0 unless a node of the graph so far meets a bz_fault. */
bz_value bz_count_faults(bz_graph *g, braze_dtype type);

/* train/rows.c: the gradient of a table that is only looked up, as the rows that were. */
typedef struct bz_rows {
    bz_value indices;   /* a column; NULL when the gradient is taken whole */
    bz_value gradients; /* for each index its row's whole gradient, so the same again for an index that repeats */
    bz_value distinct;  /* each of those once, and zeros */
} bz_rows;
bz_rows bz_rows_of(bz_graph *g, const bz_training_settings *s, bz_value gradient);
bz_value bz_take_rows(bz_graph *g, bz_value table, const bz_rows *rows);
bz_value bz_put_rows(bz_graph *g, bz_value table, const bz_rows *rows, bz_value values);

/* train/graph.c: a bz_job's `finish`, whose details are the trainer. */
void bz_finish_step(bz_graph *g, const bz_job *job, const bz_value *values);

#endif
