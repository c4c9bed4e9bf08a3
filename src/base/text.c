#include "base/text.h"

#include "base/controls.h"
#include "base/memory.h"
#include "base/numerals.h"

#include <stdio.h>
#include <string.h>

static bool make_room(bz_text *text, size_t size) {
    bz_error ignored;
    text->failed = text->failed || !bz_reserve(&text->bytes, &text->capacity, text->size + size + 1, 1, &ignored);
    return !text->failed;
}

void bz_text_append(bz_text *text, const void *bytes, size_t size) {
    if (size == 0 || !make_room(text, size))
        return;
    memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
    text->bytes[text->size] = 0;
}

void bz_print(bz_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = bz_format_list(NULL, 0, format, arguments);
    va_end(arguments);
    if (size <= 0 || !make_room(text, (size_t)size))
        return;
    va_start(arguments, format);
    text->size += (size_t)bz_format_list(text->bytes + text->size, (size_t)size + 1, format, arguments);
    va_end(arguments);
}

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

void bz_print_quoted(bz_text *text, const char *string) {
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

const char *bz_text_get(const bz_text *text, bz_error *err) {
    if (text->failed) {
        bz_error_set(err, BRAZE_NO_MEMORY, "out of memory after %zu bytes of text", text->size);
        return NULL;
    }
    return text->bytes ? text->bytes : "";
}

void bz_text_free(bz_text *text) {
    bz_free(text->bytes);
    *text = (bz_text){0};
}

bool bz_ends_with(const char *string, const char *suffix) {
    return strlen(string) >= strlen(suffix) && strcmp(string + strlen(string) - strlen(suffix), suffix) == 0;
}

bz_printable bz_printable_of(const char *string) {
    bz_printable printable;
    size_t used = 0;
    for (const unsigned char *c = (const unsigned char *)string; *c && used + 9 < sizeof printable.text; c++) {
        size_t control = bz_control_size((const char *)c);
        c += control == 2;
        if (control)
            used += (size_t)snprintf(printable.text + used, sizeof "\\x00", "\\x%02x", *c);
        else
            printable.text[used++] = (char)*c;
    }
    printable.text[used] = 0;
    return printable;
}
