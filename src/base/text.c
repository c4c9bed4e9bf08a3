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

void bz_print_dot(bz_text *out, const char *string) {
    bz_printable printable = bz_printable_of(string);
    for (const char *c = printable.text; *c; c++)
        bz_print(out, *c == '"' || *c == '\\' ? "\\%c" : *c == '&' ? "%camp;" : "%c", *c);
}
