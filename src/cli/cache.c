/* braze cache: lists, clears, exports and imports the cache. */
#include "cli/session.h"
#include "os/file.h"
#include "os/path.h"

typedef struct walk {
    bz_cache *to; /* NULL to print */
    size_t count, bytes;
} walk;

static void visit(void *state, const bz_cache_entry *entry) {
    walk *w = state;
    w->count++;
    w->bytes += entry->size;
    if (w->to)
        bz_cache_put(w->to, entry, 1);
    else
        printf("%-8s %9zu  %s\n", bz_printable_of(entry->kind).text, entry->size, bz_printable_of(entry->label).text);
}

static bool list(bz_cache *cache, bz_error *err) {
    walk w = {0};
    bz_cache_visit(cache, visit, &w);
    printf("%s: %zu entries, %.1f MiB\n", bz_printable_of(bz_cache_path(cache)).text, w.count,
           (double)w.bytes / (1 << 20));
    return bz_cache_is_sound(cache, err);
}

static bool copy(bz_cache *from, bz_cache *to, bz_error *err) {
    bz_path_status source = bz_path_examine(bz_cache_path(from));
    if (source.kind == BZ_NO_FILE)
        return bz_fail(err, BRAZE_BAD_FILE, "there is no cache at %s", bz_cache_path(from));
    if (!*bz_cache_path(to) || bz_same_file(source, bz_path_examine(bz_cache_path(to))))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s needs another file to be copied to", bz_cache_path(from));
    walk w = {to};
    bz_cache_visit(from, visit, &w);
    if (!bz_cache_is_sound(from, err) || !bz_cache_is_sound(to, err))
        return false;
    printf("%zu entries were copied to %s\n", w.count, bz_printable_of(bz_cache_path(to)).text);
    return true;
}

static bool manage(const cli_request *request, bz_error *err) {
    const char *action = request->operands.items[0];
    bool exports = strcmp(action, "export") == 0, copies = exports || strcmp(action, "import") == 0,
         lists = strcmp(action, "list") == 0;
    if ((!copies && !lists && strcmp(action, "clear") != 0) || request->operands.count != 1U + copies ||
        (copies && !*request->operands.items[1]))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "cache takes list, clear, export FILE or import FILE");
    bz_cache *cache = bz_cache_create(request->options.cache, err), *other = NULL;
    bool ok = cache && bz_cache_is_sound(cache, err) &&
              (*bz_cache_path(cache) || bz_fail(err, BRAZE_BAD_ARGUMENT, "the cache is off"));
    if (ok && copies) {
        other = bz_cache_create(request->operands.items[1], err);
        ok = other && copy(exports ? cache : other, exports ? other : cache, err);
    } else if (ok) {
        ok = (lists ? list : bz_cache_clear)(cache, err);
    }
    bz_cache_destroy(other);
    bz_cache_destroy(cache);
    return ok;
}

const cli_command cli_cache = {
    .name = "cache",
    .operand = "ACTION...",
    .summary = "list, clear, export or import the measured choices and compiled kernels",
    .details = "The actions are list, clear, export FILE and import FILE. The last two add to what the target holds.\n"
               "A cache holds code that is run, so import only what you trust.",
    .example = "braze cache export tuned.sqlite",
    .flags = CLI_BIT(CLI_CACHE),
    .run = manage,
};
