#include "os/match.h"

#include <fnmatch.h>
#include <regex.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

bool bz_equal_caseless(const char *a, const char *b, size_t most) { return strncasecmp(a, b, most) == 0; }
bool bz_contains_caseless(const char *text, const char *word) { return strcasestr(text, word) != NULL; }

const char *bz_find_bytes(const char *bytes, size_t size, const char *word, size_t word_size) {
    return memmem(bytes, size, word, word_size);
}

bool bz_matches_wildcard(const char *pattern, const char *name) { return fnmatch(pattern, name, 0) == 0; }

_Static_assert(sizeof(regex_t) <= sizeof(bz_regex), "bz_regex holds a regex_t");

bool bz_regex_compile(bz_regex *regex, const char *pattern, unsigned options, char *reason, size_t reason_size) {
    int flags = (options & BZ_REGEX_FINDS ? 0 : REG_NOSUB) | (options & BZ_REGEX_IGNORES_CASE ? REG_ICASE : 0);
    int status = regcomp((regex_t *)regex, pattern, REG_EXTENDED | flags);
    if (status != 0)
        regerror(status, (regex_t *)regex, reason, reason_size);
    return status == 0;
}

bool bz_regex_find(const bz_regex *regex, const char *text, size_t size, size_t *start, size_t *end) {
    regmatch_t range = {(regoff_t)*start, (regoff_t)(size < INT32_MAX ? size : INT32_MAX)};
    if (*start >= INT32_MAX || regexec((const regex_t *)regex, text, 1, &range, REG_STARTEND) != 0)
        return false;
    *start = (size_t)range.rm_so;
    *end = (size_t)range.rm_eo;
    return true;
}

bool bz_regex_matches(const bz_regex *regex, const char *text, size_t size) {
    return bz_regex_find(regex, text, size, &(size_t){0}, &(size_t){0});
}

void bz_regex_free(bz_regex *regex) { regfree((regex_t *)regex); }
