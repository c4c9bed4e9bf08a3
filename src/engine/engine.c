#include "engine/engine.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

void bz_choices_add(bz_choices *choices, const void *recipe, size_t size, const char *label, ...) {
    if (choices->count >= bz_min(choices->wanted, BZ_MAX_CHOICES))
        return;
    bz_choice *choice = memset(&choices->items[choices->count], 0, sizeof *choice);
    assert(size <= sizeof choice->recipe);
    if (size)
        memcpy(choice->recipe, recipe, size);
    for (int i = 0; i < choices->count; i++)
        if (memcmp(choices->items[i].recipe, choice->recipe, sizeof choice->recipe) == 0)
            return;
    choices->count++;
    va_list arguments;
    va_start(arguments, label);
    vsnprintf(choice->label, sizeof choice->label, label, arguments);
    va_end(arguments);
}

static void free_duplicate(bz_kernel *kernel) { bz_free(kernel); }

void *bz_kernel_duplicate(const bz_kernel *kernel, size_t size, size_t extra, bz_error *err) {
    bz_kernel *copy = bz_allocate(1, size + extra, err);
    if (!copy)
        return NULL;
    memcpy(copy, kernel, size);
    copy->destroy = free_duplicate;
    return copy;
}
