/* Searching and matching text, where ISO C has no call for it. */
#ifndef BZ_OS_MATCH_H
#define BZ_OS_MATCH_H

#include <stdbool.h>
#include <stddef.h>

/* Whether the strings are equal but for case, in their first `most` bytes. */
bool bz_equal_caseless(const char *a, const char *b, size_t most);
bool bz_contains_caseless(const char *text, const char *word);
/* The first place of `word` in `bytes`, or NULL. */
const char *bz_find_bytes(const char *bytes, size_t size, const char *word, size_t word_size);
/* By the shell's *, ? and [...]. */
bool bz_matches_wildcard(const char *pattern, const char *name);

typedef struct bz_regex {
    void *opaque[12];
} bz_regex;

enum { BZ_REGEX_IGNORES_CASE = 1, BZ_REGEX_FINDS = 2 };

/* POSIX's extended syntax, in this thread's locale. A failure leaves its reason, and nothing to free. */
bool bz_regex_compile(bz_regex *regex, const char *pattern, unsigned options, char *reason, size_t reason_size);
/* `text` is terminated, but may hold zeros too. */
bool bz_regex_matches(const bz_regex *regex, const char *text, size_t size);
/* With BZ_REGEX_FINDS: the bytes [*start, *end) of the leftmost and then longest match from `*start` on. */
bool bz_regex_find(const bz_regex *regex, const char *text, size_t size, size_t *start, size_t *end);
void bz_regex_free(bz_regex *regex);

#endif
