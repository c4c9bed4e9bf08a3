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

bool bz_regex_compile(bz_regex *regex, const char *pattern, bool ignores_case, char *reason, size_t reason_size) {
    int status = regcomp((regex_t *)regex, pattern, REG_EXTENDED | REG_NOSUB | (ignores_case ? REG_ICASE : 0));
    if (status != 0)
        regerror(status, (regex_t *)regex, reason, reason_size);
    return status == 0;
}

bool bz_regex_matches(const bz_regex *regex, const char *text, size_t size) {
    regmatch_t whole = {0, (regoff_t)(size < INT32_MAX ? size : INT32_MAX)};
    return regexec((const regex_t *)regex, text, 1, &whole, REG_STARTEND) == 0;
}

void bz_regex_free(bz_regex *regex) { regfree((regex_t *)regex); }
