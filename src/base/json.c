#include "base/json.h"

#include "base/controls.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* The bytes of the character at `c`, or 0 if they are no UTF-8. */
static size_t character_size(const unsigned char *c) {
    if (c[0] < 0x80)
        return 1;
    size_t size = c[0] < 0xc2 || c[0] > 0xf4 ? 0 : c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < size; i++)
        if ((c[i] & 0xc0) != 0x80)
            return 0;
    bool is_overlong = (c[0] == 0xe0 && c[1] < 0xa0) || (c[0] == 0xf0 && c[1] < 0x90);
    bool is_no_character = (c[0] == 0xed && c[1] >= 0xa0) || (c[0] == 0xf4 && c[1] >= 0x90);
    return is_overlong || is_no_character ? 0 : size;
}

static void print_quoted(bz_text *text, const char *string) {
    bz_print(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c;) {
        size_t size = character_size(c);
        if (size == 0)
            bz_print(text, "\\udc%02x", *c);
        else if (*c == '"' || *c == '\\')
            bz_print(text, "\\%c", *c);
        else if (bz_control_size((const char *)c))
            bz_print(text, "\\u%04x", c[size - 1]);
        else
            bz_text_append(text, c, size);
        c += size ? size : 1;
    }
    bz_print(text, "\"");
}

static void begin_value(bz_json *j, const char *key) {
    if (j->depth == 0)
        return;
    struct bz_json_level *level = &j->levels[j->depth - 1];
    const char *space = j->is_compact ? "" : " ";
    if (level->has_lines)
        bz_print(j->out, "%s\n%*s", level->has_items ? "," : "", 2 * j->depth, "");
    else if (level->has_items)
        bz_print(j->out, ",%s", space);
    level->has_items = true;
    if (!key)
        return;
    print_quoted(j->out, key);
    bz_print(j->out, ":%s", space);
}

static void begin_level(bz_json *j, const char *key, const char brackets[2], bz_json_layout layout) {
    assert(j->depth < BZ_JSON_DEEPEST);
    begin_value(j, key);
    bz_text_append(j->out, brackets, 1);
    j->levels[j->depth++] = (struct bz_json_level){brackets[1], layout == BZ_LINE_EACH};
}

void bz_json_object(bz_json *j, const char *key, bz_json_layout layout) { begin_level(j, key, "{}", layout); }
void bz_json_array(bz_json *j, const char *key, bz_json_layout layout) { begin_level(j, key, "[]", layout); }

void bz_json_end(bz_json *j) {
    const struct bz_json_level *level = &j->levels[--j->depth];
    if (level->has_lines && level->has_items)
        bz_print(j->out, "\n%*s", 2 * j->depth, "");
    bz_print(j->out, "%c%s", level->closer, j->depth || j->is_compact ? "" : "\n");
}

void bz_json_string(bz_json *j, const char *key, const char *string) {
    begin_value(j, key);
    if (string)
        print_quoted(j->out, string);
    else
        bz_print(j->out, "null");
}

void bz_json_integer(bz_json *j, const char *key, int64_t number) {
    begin_value(j, key);
    bz_print(j->out, "%" PRId64, number);
}

void bz_json_integers(bz_json *j, const char *key, const int64_t *numbers, int count) {
    bz_json_array(j, key, BZ_ONE_LINE);
    for (int i = 0; i < count; i++)
        bz_json_integer(j, NULL, numbers[i]);
    bz_json_end(j);
}

void bz_json_real(bz_json *j, const char *key, double number, int decimals) {
    begin_value(j, key);
    if (isfinite(number))
        bz_print(j->out, "%.*f", decimals, number);
    else
        bz_print(j->out, "null");
}

void bz_json_bool(bz_json *j, const char *key, bool truth) {
    begin_value(j, key);
    bz_print(j->out, truth ? "true" : "false");
}

void bz_json_merge(bz_json *j, const char *object) {
    const char *first = strchr(object, '"');
    if (!first)
        return;
    begin_value(j, NULL);
    bz_text_append(j->out, first, strlen(first) - strlen("\n}\n"));
}
