/* A trainer's settings from text, as the command line and every binding give them. */
#include "base/numerals.h"
#include "train/trainer.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

typedef enum kind { WORD, TEXT, REAL, FRACTION, COUNT, AXIS } kind;

typedef struct row {
    const char *name;
    size_t offset;
    kind kind;
    const char *words[7]; /* in the order of their numbers */
} row;

#define SETTING(field) #field, offsetof(bz_training_settings, field)
static const row rows[] = {
    {SETTING(loss),
     WORD,
     {"cross_entropy", "binary_cross_entropy", "squared_error", "lambda_rank", "lambda_rank_linear", "output"}},
    {SETTING(loss_of), TEXT},
    {SETTING(class_axis), AXIS},
    {SETTING(optimizer), WORD, {"sgd", "adam", "adamw", "adagrad"}},
    {SETTING(lr), REAL},
    {SETTING(momentum), FRACTION},
    {SETTING(beta1), FRACTION},
    {SETTING(beta2), FRACTION},
    {SETTING(epsilon), REAL},
    {SETTING(weight_decay), REAL},
    {SETTING(schedule), WORD, {"constant", "linear", "cosine"}},
    {SETTING(warmup_steps), COUNT},
    {SETTING(total_steps), COUNT},
    {SETTING(clip_norm), REAL},
    {SETTING(embeddings), WORD, {"exact", "lazy"}},
    {SETTING(freeze), TEXT},
    {SETTING(also_train), TEXT},
    {SETTING(batch_norm), WORD, {"local", "shared"}},
    {SETTING(seed), COUNT},
};

/* Frees `expected`. */
static bool fail_expecting(const char *found, bz_text *expected, bz_error *err) {
    if (bz_text_get(expected, err))
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected one of %s", found, expected->bytes);
    bz_text_free(expected);
    return false;
}

static bool parse_word(const row *r, const char *text, int *number, bz_error *err) {
    for (*number = 0; r->words[*number]; ++*number)
        if (strcmp(r->words[*number], text) == 0)
            return true;
    bz_text expected = {0};
    for (int i = 0; r->words[i]; i++)
        bz_print(&expected, "%s%s", i ? ", " : "", r->words[i]);
    return fail_expecting(text, &expected, err);
}

static bool parse_real(const row *r, const char *text, double *number, bz_error *err) {
    char *end;
    *number = bz_parse_real(text, &end);
    return (end != text && !*end && *number >= 0 && *number < (r->kind == FRACTION ? 1 : FLT_MAX)) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected a number from 0 %s", text,
                   r->kind == FRACTION ? "to below 1" : "up");
}

static bool parse_integer(const row *r, const char *text, int64_t *number, bz_error *err) {
    int64_t lowest = r->kind == AXIS ? -BZ_MAX_RANK : 0, highest = r->kind == AXIS ? BZ_MAX_RANK - 1 : INT64_MAX - 1;
    char *end;
    *number = strtoll(text, &end, 10);
    return (end != text && !*end && *number >= lowest && *number <= highest) ||
           bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected a whole number from %" PRId64 " to %" PRId64,
                   text, lowest, highest);
}

static bool parse(const row *r, const char *text, void *field, bz_error *err) {
    switch (r->kind) {
    case WORD: return parse_word(r, text, field, err);
    case TEXT: *(const char **)field = text; return true;
    case REAL:
    case FRACTION: return parse_real(r, text, field, err);
    default: return parse_integer(r, text, field, err);
    }
}

static bool set(bz_training_settings *settings, const char *name, const char *text, bz_error *err) {
    if (!text)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the setting \"%s\" has no value", name);
    for (const row *r = rows; r < rows + BZ_COUNT(rows); r++)
        if (strcmp(r->name, name) == 0)
            return parse(r, text, (char *)settings + r->offset, err) || bz_fail_in(err, "%s", name);
    bz_text expected = {0};
    for (size_t i = 0; i < BZ_COUNT(rows); i++)
        bz_print(&expected, "%s%s", i ? ", " : "", rows[i].name);
    fail_expecting(name, &expected, err);
    return bz_fail_in(err, "unknown setting");
}

bool bz_parse_training_settings(const char *const *words, bz_training_settings *settings, bz_error *err) {
    *settings = (bz_training_settings){.lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .class_axis = -1};
    for (; words && *words; words += 2)
        if (!set(settings, words[0], words[1], err))
            return false;
    if (settings->momentum > 0 && settings->optimizer != BZ_SGD)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "momentum is a setting of sgd alone; Adam has beta1");
    if (settings->epsilon < FLT_MIN)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "epsilon is %g, but must be at least %g", settings->epsilon, FLT_MIN);
    if (settings->schedule != BZ_CONSTANT_RATE && settings->total_steps <= settings->warmup_steps)
        return bz_fail(err, BRAZE_BAD_ARGUMENT,
                       "total_steps is %" PRId64 ", but a schedule needs more than the %" PRId64 " warmup_steps",
                       settings->total_steps, settings->warmup_steps);
    return true;
}
