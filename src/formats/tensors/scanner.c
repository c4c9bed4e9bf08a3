#include "formats/tensors/scanner.h"

#include <stdlib.h>

static void skip_space(bz_span *text) {
    while (text->size && text->bytes[0] && strchr(" \t\r\n", text->bytes[0]))
        *text = bz_span_after(*text, 1);
}

bool bz_scan_word(bz_span *text, const char *word) {
    skip_space(text);
    if (!bz_span_starts(*text, word))
        return false;
    *text = bz_span_after(*text, strlen(word));
    return true;
}

bool bz_scan_string(bz_span *text, bz_span *string) {
    skip_space(text);
    if (!bz_span_starts(*text, "'") && !bz_span_starts(*text, "\""))
        return false;
    for (size_t i = 1; i < text->size; i += text->bytes[i] == '\\' ? 2 : 1)
        if (text->bytes[i] == text->bytes[0]) {
            *string = (bz_span){text->bytes + 1, i - 1};
            *text = bz_span_after(*text, i + 1);
            return true;
        }
    return false;
}

static bool scan_size(bz_span *text, int64_t *size) {
    skip_space(text);
    size_t digits = 0;
    for (*size = 0; digits < text->size && text->bytes[digits] >= '0' && text->bytes[digits] <= '9'; digits++)
        if (__builtin_mul_overflow(*size, 10, size) || __builtin_add_overflow(*size, text->bytes[digits] - '0', size))
            return false;
    *text = bz_span_after(*text, digits);
    bz_scan_word(text, "L"); /* Python 2 wrote it */
    return digits > 0;
}

bool bz_scan_sizes(bz_span *text, const char *open, const char *close, bz_scanned_sizes *sizes) {
    if (!bz_scan_word(text, open))
        return false;
    for (sizes->count = 0; !bz_scan_word(text, close);) {
        int64_t size;
        if (!scan_size(text, &size))
            return false;
        if (sizes->count++ < BZ_MAX_RANK)
            sizes->items[sizes->count - 1] = size;
        if (!bz_scan_word(text, ","))
            return bz_scan_word(text, close);
    }
    return true;
}

void bz_append_utf8(bz_text *out, uint32_t code_point) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    if (code_point > 0x10ffff)
        code_point = 0xfffd;
    int tail = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)(leads[tail] | code_point >> 6 * tail)};
    for (int i = 1; i <= tail; i++)
        bytes[i] = (uint8_t)(0x80 | (code_point >> 6 * (tail - i) & 0x3f));
    bz_text_append(out, bytes, (size_t)tail + 1);
}

/* A backslash, a "u" and four hexadecimal digits. */
static bool take_code_unit(bz_span *string, uint32_t *unit) {
    char digits[5] = {0};
    if (string->size < 6 || !bz_span_starts(*string, "\\u"))
        return false;
    *unit = (uint32_t)strtoul(memcpy(digits, string->bytes + 2, 4), NULL, 16);
    *string = bz_span_after(*string, 6);
    return true;
}

void bz_append_unescaped(bz_text *out, bz_span string) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    while (string.size) {
        uint32_t unit, low;
        if (take_code_unit(&string, &unit)) {
            if (unit >> 10 == 0xd800 >> 10 && take_code_unit(&string, &low))
                unit = 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff));
            bz_append_utf8(out, unit);
            continue;
        }
        size_t escaped = string.size > 1 && string.bytes[0] == '\\';
        const char *letter = escaped ? memchr(letters, string.bytes[1], sizeof letters) : NULL;
        bz_text_append(out, letter ? &controls[letter - letters] : string.bytes + escaped, 1);
        string = bz_span_after(string, 1 + escaped);
    }
}
