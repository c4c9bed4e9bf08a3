/* Charges are kept in a ledger by address, so that memory has the same layout with a limit and without. The ledger's
 * own memory comes straight from the C library, since the library's allocator calls here. */
#include "base/budget.h"

#include "base/numerals.h"
#include "os/lock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKET_BITS = 16, OVERHEAD = 64 /* of a host allocation: its charge, and what malloc adds to both */ };

struct bz_budget {
    atomic_size_t references; /* each charge holds one */
    size_t limit;
    atomic_size_t used[2]; /* by place */
};

struct bz_charge {
    const void *memory;
    bz_budget *budget;
    size_t bytes;
    braze_place place;
    bz_charge *next;
};

static _Thread_local bz_budget *in_use;
static atomic_size_t budgets_alive;
static bz_mutex ledger_lock;
static bz_charge *ledger[1 << BUCKET_BITS];

static bz_charge **bucket_of(const void *memory) {
    return &ledger[(uint64_t)(uintptr_t)memory * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static void *allocate_record(size_t size, bz_error *err) {
    void *record = calloc(1, size);
    if (!record)
        bz_error_set(err, BRAZE_NO_MEMORY, "out of memory: %zu bytes wanted", size);
    return record;
}

bool bz_parse_size(const char *text, size_t *size, bz_error *err) {
    static const char units[] = "KMG";
    char *end;
    double bytes = bz_parse_real(text, &end);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit)
        bytes *= (double)(1 << 10 * (unit - units + 1));
    if (end[unit != NULL] || !(bytes >= 1 && bytes < 0x1p60))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "found \"%s\", but expected a size such as 4096, 64M or 1.5G", text);
    *size = (size_t)bytes;
    return true;
}

bz_budget *bz_budget_create(size_t limit, bz_error *err) {
    bz_budget *budget = allocate_record(sizeof *budget, err);
    if (!budget)
        return NULL;
    budget->limit = limit;
    atomic_fetch_add(&budgets_alive, 1);
    return bz_budget_retain(budget);
}

bz_budget *bz_budget_retain(bz_budget *budget) {
    if (budget)
        atomic_fetch_add_explicit(&budget->references, 1, memory_order_relaxed);
    return budget;
}

void bz_budget_release(bz_budget *budget) {
    if (!budget || atomic_fetch_sub_explicit(&budget->references, 1, memory_order_acq_rel) != 1)
        return;
    atomic_fetch_sub(&budgets_alive, 1);
    free(budget);
}

void bz_budget_use(bz_budget *budget) { in_use = budget; }
bz_budget *bz_budget_in_use(void) { return in_use; }

static size_t cost_of(size_t bytes, braze_place place) { return place == BRAZE_ON_HOST ? bytes + OVERHEAD : bytes; }

static bool spend(bz_budget *budget, size_t bytes, braze_place place, bz_error *err) {
    size_t used = atomic_load(&budget->used[place]);
    while (bytes <= budget->limit && cost_of(bytes, place) <= budget->limit - used)
        if (atomic_compare_exchange_weak(&budget->used[place], &used, used + cost_of(bytes, place)))
            return true;
    return bz_fail(err, BRAZE_NO_MEMORY, "%zu bytes are wanted on the %s, but %zu of the memory limit's %zu are in use",
                   bytes, place == BRAZE_ON_HOST ? "host" : "GPU", used, budget->limit);
}

bool bz_charge_begin(size_t bytes, braze_place place, bz_charge **charge, bz_error *err) {
    *charge = NULL;
    if (!atomic_load_explicit(&budgets_alive, memory_order_relaxed) || !in_use)
        return true;
    bz_charge *made = allocate_record(sizeof *made, err);
    if (!made || !spend(in_use, bytes, place, err)) {
        free(made);
        return false;
    }
    *made = (bz_charge){.budget = bz_budget_retain(in_use), .bytes = bytes, .place = place};
    *charge = made;
    return true;
}

void bz_charge_end(bz_charge *charge, const void *memory) {
    if (charge && memory) {
        charge->memory = memory;
        bz_lock(&ledger_lock);
        charge->next = *bucket_of(memory);
        *bucket_of(memory) = charge;
        bz_unlock(&ledger_lock);
    } else if (charge) {
        atomic_fetch_sub(&charge->budget->used[charge->place], cost_of(charge->bytes, charge->place));
        bz_budget_release(charge->budget);
        free(charge);
    }
}

bz_charge *bz_charge_untie(const void *memory) {
    if (!memory || !atomic_load_explicit(&budgets_alive, memory_order_relaxed))
        return NULL;
    bz_lock(&ledger_lock);
    bz_charge **link = bucket_of(memory);
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    bz_charge *charge = *link;
    if (charge)
        *link = charge->next;
    bz_unlock(&ledger_lock);
    return charge;
}
