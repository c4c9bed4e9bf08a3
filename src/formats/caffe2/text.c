/* Turns a NetDef in the text format of protocol buffers into the binary one, so that one reader serves both. */
#include "formats/caffe2/reader.h"
#include "os/locale.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

typedef enum field_kind { UNUSED, STRING, INTEGER, REAL, NET, OPERATOR, ARGUMENT, DEVICE } field_kind;

typedef struct field {
    field_kind owner;
    const char *name;
    field_kind kind;
    int number;
} field;

static const field fields[] = {
    {NET, "name", STRING, 1},
    {NET, "op", OPERATOR, 2},
    {NET, "type", STRING, 3},
    {NET, "num_workers"},
    {NET, "device_option", DEVICE, 5},
    {NET, "arg"},
    {NET, "external_input", STRING, 7},
    {NET, "external_output", STRING, 8},
    {NET, "partition_info"},
    {OPERATOR, "input", STRING, 1},
    {OPERATOR, "output", STRING, 2},
    {OPERATOR, "name", STRING, 3},
    {OPERATOR, "type", STRING, 4},
    {OPERATOR, "arg", ARGUMENT, 5},
    {OPERATOR, "device_option", DEVICE, 6},
    {OPERATOR, "engine", STRING, 7},
    {OPERATOR, "control_input"},
    {OPERATOR, "is_gradient_op"},
    {OPERATOR, "debug_info"},
    {OPERATOR, "domain"},
    {OPERATOR, "op_version"},
    {ARGUMENT, "name", STRING, 1},
    {ARGUMENT, "f", REAL, 2},
    {ARGUMENT, "i", INTEGER, 3},
    {ARGUMENT, "s", STRING, 4},
    {ARGUMENT, "floats", REAL, 5},
    {ARGUMENT, "ints", INTEGER, 6},
    {ARGUMENT, "strings", STRING, 7},
    {ARGUMENT, "n", NET, 8},
    {ARGUMENT, "nets"},
    {ARGUMENT, "t"},
    {ARGUMENT, "tensors"},
    {ARGUMENT, "qtensors"},
    {DEVICE, "device_type", INTEGER, 1},
    {DEVICE, "device_id", INTEGER, 2},
    {DEVICE, "cuda_gpu_id", INTEGER, 2},
    {DEVICE, "random_seed", INTEGER, 3},
    {DEVICE, "node_name", STRING, 4},
    {DEVICE, "numa_node_id"},
    {DEVICE, "extra_info"},
    {DEVICE, "hip_gpu_id", INTEGER, 7},
};

typedef struct parser {
    const char *start, *at, *end;
    bz_error *err;
    int depth;
} parser;

static parser parser_of(bz_span text, bz_error *err) {
    text = bz_span_starts(text, "\xEF\xBB\xBF") ? bz_span_after(text, 3) : text;
    return (parser){text.bytes, text.bytes, text.bytes + text.size, err};
}

/* The next character that is no space and no comment; 0 at the end. */
static char peek(parser *p) {
    for (bool in_comment = false; p->at < p->end; p->at++) {
        in_comment = *p->at == '#' || (in_comment && *p->at != '\n' && *p->at != '\r');
        if (!in_comment && !isspace((unsigned char)*p->at))
            return *p->at;
    }
    return 0;
}

static bool take(parser *p, char c) {
    bool found = peek(p) == c;
    p->at += found;
    return found;
}

static bz_span next_word(parser *p) {
    peek(p);
    const char *end = p->at;
    while (end < p->end && (isalnum((unsigned char)*end) || (*end && strchr("_.+-", *end))))
        end++;
    return (bz_span){p->at, (size_t)(end - p->at)};
}

static bool fail(parser *p, const char *expected) {
    size_t line = 1, column = 1;
    for (const char *c = p->start; c < p->at; c++) {
        bool ends_line = *c == '\n' || (*c == '\r' && (c + 1 == p->end || c[1] != '\n'));
        line += ends_line;
        column = ends_line ? 1 : column + ((*c & 0xC0) != 0x80);
    }
    bz_span found = {p->at, p->at < p->end && isgraph((unsigned char)*p->at) ? bz_max(next_word(p).size, 1) : 0};
    if (found.size)
        bz_error_set(p->err, BRAZE_BAD_MODEL, "found \"%.*s\", but expected %s", BZ_SHOW(found), expected);
    else
        bz_error_set(p->err, BRAZE_BAD_MODEL, "expected %s", expected);
    return bz_fail_in(p->err, "line %zu, column %zu", line, column);
}

static const field *find_field(field_kind owner, bz_span name) {
    static const field unused = {0};
    for (size_t i = 0; i < BZ_COUNT(fields); i++)
        if (fields[i].owner == owner && bz_span_is(name, fields[i].name))
            return &fields[i];
    return owner == UNUSED && name.size ? &unused : NULL;
}

/* What follows a backslash, or -1. */
static int read_escape(parser *p) {
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?", digits[] = "0123456789abcdef";
    const char *letter = p->at < p->end ? memchr(letters, *p->at, sizeof letters - 1) : NULL;
    bool is_hex = p->at < p->end && *p->at == 'x';
    p->at += letter || is_hex;
    if (letter)
        return meanings[letter - letters];
    int base = is_hex ? 16 : 8, value = 0, count = 0;
    for (; count < (is_hex ? 2 : 3) && p->at < p->end; count++, p->at++) {
        const char *digit = memchr(digits, tolower((unsigned char)*p->at), (size_t)base);
        if (!digit)
            break;
        value = value * base + (int)(digit - digits);
    }
    return count ? value : -1;
}

/* Strings in a row are one. */
static bool read_string(parser *p, bz_text *string) {
    if (peek(p) != '"' && peek(p) != '\'')
        return fail(p, "a string in quotes");
    while (peek(p) == '"' || peek(p) == '\'') {
        char quote = *p->at++;
        while (p->at < p->end && *p->at != quote && *p->at != '\n') {
            int c = (unsigned char)*p->at++;
            if (c == '\\' && (c = read_escape(p)) < 0)
                return fail(p, "an escape such as \\n or \\377");
            bz_text_append(string, &(char){(char)c}, 1);
        }
        if (p->at == p->end || *p->at != quote)
            return fail(p, "a closing quote");
        p->at++;
    }
    return true;
}

static bool read_number(parser *p, const field *f, bz_text *out) {
    bz_span word = next_word(p);
    char text[128] = {0}, *end = text;
    memcpy(text, word.bytes, word.size < sizeof text ? word.size : 0);
    errno = 0;
    if (f->kind == INTEGER) {
        bz_put_varint(out, f->number, strtoll(text, &end, 0));
    } else {
        float real = strtof(text, &end);
        end += end > text && tolower((unsigned char)*end) == 'f';
        bz_text_append(out, &(char){(char)(f->number << 3 | 5)}, 1);
        bz_text_append(out, &real, sizeof real);
    }
    if (end == text || *end || (f->kind == INTEGER && errno))
        return fail(p, f->kind == INTEGER ? "a 64-bit integer" : "a number");
    p->at += word.size;
    return true;
}

static bool read_fields(parser *p, field_kind owner, char closer, bz_text *out);

static bool read_value(parser *p, const field *f, bz_text *out) {
    bz_span word = next_word(p);
    if (f->owner == DEVICE && f->number == BZ_OPTION_TYPE && (bz_span_is(word, "CPU") || bz_span_is(word, "CUDA"))) {
        bz_put_varint(out, f->number, bz_span_is(word, "CUDA")); /* the oldest files name the type */
        p->at += word.size;
        return true;
    }
    if (f->kind == INTEGER || f->kind == REAL)
        return read_number(p, f, out);
    if (f->kind == UNUSED && word.size) {
        p->at += word.size;
        return true;
    }
    bz_text inner = {0};
    bool ok;
    if (f->kind == STRING || (f->kind == UNUSED && peek(p) != '{' && peek(p) != '<'))
        ok = read_string(p, &inner);
    else if (take(p, '<'))
        ok = read_fields(p, f->kind, '>', &inner);
    else
        ok = take(p, '{') ? read_fields(p, f->kind, '}', &inner) : fail(p, "\"{\"");
    if (f->kind == UNUSED)
        bz_text_free(&inner);
    else
        bz_put_message(out, f->number, &inner);
    return ok;
}

static bool read_field(parser *p, const field *f, bz_text *out) {
    if (!take(p, ':') && f->kind != UNUSED && f->kind < NET)
        return fail(p, "\":\"");
    if (!take(p, '['))
        return read_value(p, f, out);
    for (bool first = true; !take(p, ']'); first = false)
        if (!(first || take(p, ',') || fail(p, "\",\" or \"]\"")) || !read_value(p, f, out))
            return false;
    return true;
}

/* Up to `closer`, or to the end if that is 0. */
static bool read_fields(parser *p, field_kind owner, char closer, bz_text *out) {
    static const char *const expected[] = {[UNUSED] = "a field or a closing bracket",
                                           [NET] = "a field of a net",
                                           [OPERATOR] = "a field of an operator, or \"}\"",
                                           [ARGUMENT] = "a field of an argument, or \"}\"",
                                           [DEVICE] = "a field of a device option, or \"}\""};
    if (++p->depth > 3 * BZ_CAFFE2_MAX_NESTING)
        return fail(p, "less nesting");
    while (closer ? !take(p, closer) : peek(p) || p->at < p->end) {
        bz_span name = next_word(p);
        const field *f = find_field(owner, name);
        if (!f)
            return fail(p, expected[owner]);
        p->at += name.size;
        if (!read_field(p, f, out))
            return false;
        if (!take(p, ','))
            take(p, ';');
    }
    p->depth--;
    return true;
}

static bool opens_value(parser *p) { return take(p, ':') || take(p, '{') || take(p, '<'); }

/* A mistake in the first field must not hide what the file is, so an operator soon after it will do too. */
bool bz_is_caffe2_text(bz_span text) {
    enum { SEARCHED_BYTES = 4096 };
    if (!text.size)
        return false;
    parser p = parser_of(text, NULL);
    bz_span word = next_word(&p);
    p.at += word.size;
    if (find_field(NET, word) && (opens_value(&p) || bz_span_is(word, "op")))
        return true;
    p.end = p.at + bz_min(p.end - p.at, SEARCHED_BYTES);
    while (isgraph((unsigned char)peek(&p))) {
        if (bz_span_is(word, "op") && take(&p, '{'))
            return true;
        word = next_word(&p);
        p.at += bz_max((int64_t)word.size, 1);
    }
    return false;
}

bool bz_caffe2_encode_text(bz_span text, bz_text *binary, bz_error *err) {
    parser p = parser_of(text, err);
    bz_locale previous = bz_enter_c_locale();
    bool ok = read_fields(&p, NET, 0, binary) && bz_text_get(binary, err);
    bz_leave_c_locale(previous);
    return ok;
}
