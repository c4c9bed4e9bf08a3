/* Lists, clears, exports and imports the cache. */
#include "check/check.h"
#include "os/path.h"

typedef struct walk {
    bz_cache *to; /* NULL to print */
    bz_text *out;
    size_t count, bytes;
} walk;

static void visit(void *state, const bz_cache_entry *entry) {
    walk *w = state;
    w->count++;
    w->bytes += entry->size;
    if (w->to)
        bz_cache_put(w->to, entry, 1);
    else
        bz_print(w->out, "%-8s %9zu  %s\n", bz_printable_of(entry->kind).text, entry->size,
                 bz_printable_of(entry->label).text);
}

static bool list(bz_cache *cache, bz_report *report, bz_error *err) {
    walk w = {.out = &report->text};
    bz_cache_visit(cache, visit, &w);
    bz_print(&report->text, "%s: %zu entries, %.1f MiB\n", bz_printable_of(bz_cache_path(cache)).text, w.count,
             (double)w.bytes / (1 << 20));
    return bz_report_flush(report, err) && bz_cache_is_sound(cache, err);
}

static bool copy(bz_cache *from, bz_cache *to, bz_report *report, bz_error *err) {
    bz_path_status source = bz_path_examine(bz_cache_path(from));
    if (source.kind == BZ_NO_FILE)
        return bz_fail(err, BRAZE_BAD_FILE, "there is no cache at %s", bz_cache_path(from));
    if (!*bz_cache_path(to) || bz_same_file(source, bz_path_examine(bz_cache_path(to))))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "%s needs another file to be copied to", bz_cache_path(from));
    walk w = {to};
    bz_cache_visit(from, visit, &w);
    if (!bz_cache_is_sound(from, err) || !bz_cache_is_sound(to, err))
        return false;
    bz_print(&report->text, "%zu entries were copied to %s\n", w.count, bz_printable_of(bz_cache_path(to)).text);
    return true;
}

bool bz_manage_cache(const braze_options *options, const char *action, const char *file, bz_report *report,
                     bz_error *err) {
    bool exports = strcmp(action, "export") == 0, copies = exports || strcmp(action, "import") == 0,
         lists = strcmp(action, "list") == 0;
    if ((!copies && !lists && strcmp(action, "clear") != 0) || copies != (file != NULL) || (copies && !*file))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "cache takes list, clear, export FILE or import FILE");
    bz_cache *cache = bz_cache_create(options->cache, err), *other = NULL;
    bool ok = cache && bz_cache_is_sound(cache, err) &&
              (*bz_cache_path(cache) || bz_fail(err, BRAZE_BAD_ARGUMENT, "the cache is off"));
    if (ok && copies) {
        other = bz_cache_create(file, err);
        ok = other && copy(exports ? cache : other, exports ? other : cache, report, err);
    } else if (ok) {
        ok = lists ? list(cache, report, err) : bz_cache_clear(cache, err);
    }
    bz_cache_destroy(other);
    bz_cache_destroy(cache);
    return ok;
}
