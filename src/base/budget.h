/* A limit on memory. While a thread uses a budget, whatever it allocates is charged to that budget, until any thread
 * frees it. With no budget anywhere in the process, this costs one load for each allocation and each free. */
#ifndef BZ_BASE_BUDGET_H
#define BZ_BASE_BUDGET_H

#include "base/error.h"

typedef struct bz_budget bz_budget;
typedef struct bz_charge bz_charge;

/* Reads a limit such as 4096, 64M or 1.5G. */
bool bz_parse_size(const char *text, size_t *size, bz_error *err);
/* Allows `limit` bytes on the host, and as many on a GPU. It lives until it is released and all its memory is freed. */
bz_budget *bz_budget_create(size_t limit, bz_error *err);
/* Both accept NULL. */
bz_budget *bz_budget_retain(bz_budget *budget);
void bz_budget_release(bz_budget *budget);

/* Sets this thread's budget, which the caller keeps alive meanwhile. NULL is no limit. */
void bz_budget_use(bz_budget *budget);
bz_budget *bz_budget_in_use(void);

/* For allocators, before they take memory. `charge` is NULL when the thread has no budget. */
bool bz_charge_begin(size_t bytes, braze_place place, bz_charge **charge, bz_error *err);
/* Ties the charge, which may be NULL, to `memory`; or undoes it when that is NULL. */
void bz_charge_end(bz_charge *charge, const void *memory);
/* Takes the charge off `memory`, before that is freed or moved. NULL when it has none. */
bz_charge *bz_charge_untie(const void *memory);

static inline void bz_charge_refund(const void *memory) { bz_charge_end(bz_charge_untie(memory), NULL); }

#endif
