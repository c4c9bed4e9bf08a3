/* RegexFullMatch, and the patterns of other operators. RE2's are put into POSIX's extended syntax, for the C library to
 * run. */
#include "lower/ops/common/strings.h"
#include "os/lock.h"
#include "os/match.h"

#include <ctype.h>
#include <stdlib.h>

/* RE2 has the same limit on repetition. The C library writes each repetition out, recurses on the result, and takes
 * memory with its square. */
enum { LONGEST_PATTERN = 4096, MOST_REPEATS = 1000, DEEPEST = 64, MOST_PATTERNS = 256 };

typedef struct translator {
    bz_site *n;
    const char *at;
    bz_text out;
    bool dot_is_all, any_case;
} translator;

static void refuse(translator *t) {
    bz_reject(t->n, BRAZE_UNSUPPORTED, "the pattern is wrong or not supported, at \"%.20s\"", t->at);
}

static bool skip(translator *t, const char *prefix) {
    bool found = strncmp(t->at, prefix, strlen(prefix)) == 0;
    t->at += found ? strlen(prefix) : 0;
    return found;
}

/* The members of \d, \w or \s, for use between brackets; NULL for another letter. */
static const char *members_of(char letter) {
    switch (letter) {
    case 'd': return "0-9";
    case 'w': return "0-9A-Za-z_";
    case 's': return " \t\n\f\r";
    default: return NULL;
    }
}

/* The character that the escape after a backslash stands for. */
static char escaped_character(translator *t) {
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    char c = *t->at;
    const char *named = c ? strchr(letters, c) : NULL;
    if (named || ispunct((unsigned char)c) || c == ' ') {
        t->at++;
        return (char)(named ? controls[named - letters] : c);
    }
    long code = 0;
    if (c == 'x' && isxdigit((unsigned char)t->at[1]) && isxdigit((unsigned char)t->at[2]))
        code = strtol((char[]){t->at[1], t->at[2], 0}, NULL, 16);
    if (code > 0 && code < 0x80)
        t->at += 3;
    else
        refuse(t);
    return (char)code;
}

/* Between brackets, POSIX has no escapes: a collating symbol stands for a character that would be special. */
static void bracketed_literal(translator *t, char c) { bz_print(&t->out, c && strchr("[]^-", c) ? "[.%c.]" : "%c", c); }

static void translate_class(translator *t) {
    bz_print(&t->out, skip(t, "^") ? "[^" : "[");
    for (const char *first = t->at; *t->at && (*t->at != ']' || t->at == first) && !bz_rejected(t->n);) {
        const char *named = strncmp(t->at, "[:", 2) == 0 ? strstr(t->at, ":]") : NULL;
        if (named) {
            bz_text_append(&t->out, t->at, (size_t)(named + 2 - t->at));
            t->at = named + 2;
        } else if (*t->at == '\\' && members_of(t->at[1])) {
            bz_print(&t->out, "%s", members_of(t->at[1]));
            t->at += 2;
        } else if (skip(t, "\\")) {
            bracketed_literal(t, escaped_character(t));
        } else if (*t->at == '-' && t->at != first && t->at[1] != ']' &&
                   (t->at - first < 2 || t->at[-2] != '\\' || !members_of(t->at[-1]))) {
            bz_text_append(&t->out, t->at++, 1);
        } else {
            bracketed_literal(t, *t->at++);
        }
    }
    if (!skip(t, "]"))
        refuse(t);
    bz_print(&t->out, "]");
}

static void translate_escape(translator *t) {
    char letter = *t->at;
    const char *members = members_of((char)tolower((unsigned char)letter));
    if (members)
        bz_print(&t->out, isupper((unsigned char)*t->at++) ? "[^%s]" : "[%s]", members);
    else if (skip(t, "b") || skip(t, "B"))
        bz_print(&t->out, "\\%c", letter);
    else if (skip(t, "A") || skip(t, "z"))
        bz_print(&t->out, letter == 'A' ? "^" : "$");
    else {
        bz_print(&t->out, "[");
        bracketed_literal(t, escaped_character(t));
        bz_print(&t->out, "]");
    }
}

static void translate_group(translator *t) {
    if ((skip(t, "?P<") || skip(t, "?<")) && isalpha((unsigned char)*t->at) && strchr(t->at, '>'))
        t->at = strchr(t->at, '>') + 1;
    else if (t->at[-1] == '<' || (!skip(t, "?:") && *t->at == '?'))
        refuse(t);
    bz_print(&t->out, "(");
}

/* Copies a quantifier, and returns how many copies of its operand it makes. No longest match is lazy. */
static long translate_quantifier(translator *t) {
    size_t length = *t->at == '{' ? strspn(t->at + 1, "0123456789,") + 2 : 1;
    long copies = *t->at == '+' || (length > 2 && t->at[length - 2] == ',') ? 2 : 1;
    if (*t->at == '{' && t->at[length - 1] != '}') {
        refuse(t);
        return 1;
    }
    for (size_t i = 1; i < length; i++)
        copies = bz_min(bz_max(copies, strtol(t->at + i, NULL, 10)), MOST_REPEATS + 1);
    bz_text_append(&t->out, t->at, length);
    t->at += length;
    skip(t, "?");
    if (*t->at && strchr("*+?{", *t->at))
        refuse(t);
    return copies;
}

static void translate(translator *t) {
    long size = 0, last = 1, starts[DEEPEST]; /* written out: so far, of the last operand, and before each open group */
    int depth = 0;
    while (*t->at && !bz_rejected(t->n)) {
        bool repeats = strchr("*+?", *t->at) || (*t->at == '{' && isdigit((unsigned char)t->at[1]));
        last = repeats ? last : 1;
        size += !repeats;
        if (repeats) {
            long copies = translate_quantifier(t);
            size += last * (copies - 1);
            if (copies > MOST_REPEATS)
                refuse(t);
        } else if (depth < DEEPEST && skip(t, "(")) {
            translate_group(t);
            starts[depth++] = size - 1;
        } else if (depth > 0 && skip(t, ")")) {
            bz_print(&t->out, ")");
            last = size - starts[--depth];
        } else if (skip(t, "[")) {
            translate_class(t);
        } else if (skip(t, "\\")) {
            translate_escape(t);
        } else if (skip(t, ".")) {
            bz_print(&t->out, t->dot_is_all ? "." : "[^\n]");
        } else if (*t->at == ')' || *t->at == '(') {
            refuse(t);
        } else {
            bz_print(&t->out, *t->at == '{' ? "\\%c" : "%c", *t->at);
            t->at++;
        }
        if (size > LONGEST_PATTERN)
            bz_reject(t->n, BRAZE_UNSUPPORTED,
                      "a pattern longer than %d, with its repetitions written out, is not supported", LONGEST_PATTERN);
    }
}

/* The caller frees `out`. */
static translator translated(bz_site *n, const char *pattern, bool whole) {
    translator t = {n, pattern};
    if (strlen(t.at) > LONGEST_PATTERN)
        bz_reject(n, BRAZE_UNSUPPORTED, "the pattern has %zu bytes, but the limit is %d", strlen(t.at),
                  LONGEST_PATTERN);
    bool both = skip(&t, "(?is)") || skip(&t, "(?si)");
    t.any_case = both || skip(&t, "(?i)");
    t.dot_is_all = both || skip(&t, "(?s)");
    bz_print(&t.out, "%s", whole ? "^(" : "");
    translate(&t);
    bz_print(&t.out, "%s", whole ? ")$" : "");
    return t;
}

bool bz_is_supported_pattern(const char *pattern, bz_error *reason) {
    translator t = translated(&(bz_site){.error = reason}, pattern, false);
    bz_text_free(&t.out);
    return reason->status == BRAZE_OK;
}

static bool compile(bz_site *n, const char *source, bool whole, bz_regex *regex) {
    translator t = translated(n, source, whole);
    const char *pattern = bz_rejected(n) ? NULL : bz_text_get(&t.out, n->error);
    unsigned options = (t.any_case ? BZ_REGEX_IGNORES_CASE : 0) | (whole ? 0 : BZ_REGEX_FINDS);
    bz_label reason;
    bool compiled = pattern && bz_regex_compile(regex, pattern, options, reason.text, sizeof reason.text);
    if (pattern && !compiled)
        bz_reject(n, BRAZE_BAD_MODEL, "the pattern is wrong: %s", reason.text);
    bz_text_free(&t.out);
    return compiled;
}

/* Whether the patterns can match nothing but ASCII. Bytes may then stand for characters, which is faster, and gives \b
 * the ASCII meaning that it has in RE2. */
static bool match_only_ascii(const bz_tensor *patterns) {
    static const char *const wider[] = {"[^", "\\D", "\\S", "\\W", "\\B", "(?i", "(?s"};
    for (int64_t i = 0; i < patterns->dims[0]; i++) {
        const char *pattern = bz_strings(patterns)[i].bytes;
        for (size_t j = 0; j < BZ_COUNT(wider); j++)
            if (strstr(pattern, wider[j]))
                return false;
        for (const char *at = pattern; *at; at++)
            if (*at & 0x80 || (*at == '.' && strcmp(pattern, "[.]") != 0 && strcmp(pattern, "\\.") != 0))
                return false;
    }
    return true;
}

/* The C library learns an automaton's states as it matches. So one thread at a time can use it, and it grows. */
typedef struct matcher {
    bz_mutex turn;
    int64_t compiled;
    bz_regex *regexes;
    size_t matched_bytes;
} matcher;

enum {
    MOST_MATCHED_BYTES = 256 << 10
}; /* after which it starts afresh; compiling costs little beside matching these */

static void forget(matcher *m) {
    while (m->compiled)
        bz_regex_free(&m->regexes[--m->compiled]);
    bz_free(m->regexes);
    m->regexes = NULL;
    m->matched_bytes = 0;
}

/* In a child of fork, a thread that is gone may have been using it. */
static void end_matcher(void *state) {
    matcher *m = state;
    if (!bz_mutex_try_acquire(&m->turn))
        return;
    forget(m);
    bz_mutex_release(&m->turn);
}

static const void *prepare_matcher(bz_site *n, bz_arena *arena) {
    matcher *m = bz_arena_allocate(arena, 1, sizeof *m, n->error);
    if (m)
        bz_host_at_end(arena, end_matcher, m);
    return m;
}

/* A thread that finds the model's matcher in use makes its own rather than wait. */
void bz_host_with_patterns(bz_site *n, const bz_tensor *patterns, bool whole, bz_pattern_user *use) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_STRINGS);
    matcher *kept = (matcher *)bz_host_prepared(n, prepare_matcher), own = {0};
    int64_t count = patterns->dims[0];
    if (count > MOST_PATTERNS)
        bz_reject(n, BRAZE_UNSUPPORTED, "it has %" PRId64 " patterns, but the limit is %d", count, MOST_PATTERNS);
    if (!x || !kept || bz_rejected(n))
        return;
    matcher *m = bz_mutex_try_acquire(&kept->turn) ? kept : &own;
    bool by_bytes = match_only_ascii(patterns);
    bz_locale previous = by_bytes ? bz_enter_c_locale() : bz_enter_utf8();
    m->regexes = m->regexes ? m->regexes : bz_host_allocate(n, (size_t)count, sizeof *m->regexes);
    while (m->regexes && m->compiled < count &&
           compile(n, bz_strings(patterns)[m->compiled].bytes, whole, &m->regexes[m->compiled]))
        m->compiled++;
    if (!bz_rejected(n))
        use(n, x, m->regexes, count);
    for (int64_t i = 0; i < bz_tensor_count(x); i++)
        m->matched_bytes += bz_strings(x)[i].size;
    if (m == &own || m->matched_bytes > MOST_MATCHED_BYTES)
        forget(m);
    (by_bytes ? bz_leave_c_locale : bz_leave_utf8)(previous);
    if (m == kept)
        bz_mutex_release(&kept->turn);
}

static void match_all(bz_site *n, const bz_tensor *x, const bz_regex *regexes, int64_t count) {
    (void)count;
    bz_text buffer = {0};
    braze_value *y = bz_host_create(n, BRAZE_BOOL, x->rank, x->dims);
    for (int64_t i = 0; y && i < bz_tensor_count(x); i++) {
        const char *text = bz_terminated(n, &buffer, bz_strings(x)[i]);
        bz_tensor_set_integer(&y->tensor, i, !bz_rejected(n) && bz_regex_matches(regexes, text, bz_strings(x)[i].size));
    }
    bz_text_free(&buffer);
    bz_host_out(n, 0, y);
}

void bz_host_regex_match(bz_site *n) {
    braze_string pattern = {bz_attribute_string(n, "pattern", "")};
    bz_host_with_patterns(n, &(bz_tensor){BRAZE_STRING, 1, {1}, {1}, &pattern}, true, match_all);
}
