/* Conversions between strings and numbers, and the operators of all types that can also take strings. */
#include "lower/ops/common/strings.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char *bz_terminated(bz_site *n, bz_text *buffer, braze_string string) {
    buffer->size = 0;
    bz_text_append(buffer, string.size ? string.bytes : "", string.size);
    const char *text = bz_rejected(n) ? NULL : bz_text_get(buffer, n->error);
    return text ? text : "";
}

static void parse_number(bz_site *n, const char *text, const bz_tensor *to, int64_t index) {
    char *end;
    if (!bz_is_float(to->type)) {
        int64_t integer = strchr(text, '-') ? strtoll(text, &end, 10) : (int64_t)strtoull(text, &end, 10);
        bz_tensor_set_integer(to, index, integer);
        if (end != text && !*end)
            return;
    }
    bz_tensor_set_real(to, index, strtod(text, &end));
    if (end == text || end[strspn(end, " \t\r\n")])
        bz_reject(n, BRAZE_BAD_INPUT, "\"%.40s\" is not a number", text);
}

/* A float gets the fewest digits that read back as the same number. */
static bz_label number_text(const bz_tensor *x, int64_t index) {
    bz_label label;
    double real = bz_tensor_real(x, index);
    if (x->type == BRAZE_UINT64)
        snprintf(label.text, sizeof label.text, "%" PRIu64, (uint64_t)bz_tensor_integer(x, index));
    else if (!bz_is_float(x->type))
        snprintf(label.text, sizeof label.text, "%" PRId64, bz_tensor_integer(x, index));
    else if (!isfinite(real))
        snprintf(label.text, sizeof label.text, "%s%s", real < 0 ? "-" : "", isnan(real) ? "NaN" : "INF");
    else
        for (int digits = fabs(real) >= 1 && fabs(real) < 1e16 ? (int)log10(fabs(real)) + 1 : 1;
             digits <= DBL_DECIMAL_DIG; digits++) {
            snprintf(label.text, sizeof label.text, "%.*g", digits, real);
            if (bz_scalar_cast((bz_scalar){.real = strtod(label.text, NULL)}, BRAZE_FLOAT64, x->type).real == real)
                break;
        }
    return label;
}

braze_value *bz_host_convert(bz_site *n, const bz_tensor *x, braze_dtype type) {
    braze_value *y = bz_host_create(n, type, x->rank, x->dims);
    bz_text buffer = {0};
    bz_locale previous = bz_enter_utf8();
    for (int64_t i = 0; y && i < bz_tensor_count(x) && !bz_rejected(n); i++) {
        if ((x->type == BRAZE_STRING) == (type == BRAZE_STRING)) {
            bz_host_move(n, y, i, x, i);
        } else if (type == BRAZE_STRING) {
            bz_label number = number_text(x, i);
            bz_value_set_string(y, i, number.text, strlen(number.text), n->error);
        } else {
            parse_number(n, bz_terminated(n, &buffer, bz_strings(x)[i]), &y->tensor, i);
        }
    }
    bz_leave_utf8(previous);
    bz_text_free(&buffer);
    return y;
}

void bz_host_cast(bz_site *n) {
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_ANY_ELEMENTS);
    const bz_tensor *like = bz_has_input(n, 1) ? bz_host_tensor(n, 1, BZ_ANY_ELEMENTS) : NULL;
    if (x)
        bz_host_out(n, 0, bz_host_convert(n, x, like ? like->type : bz_attribute_dtype(n, "to", BRAZE_STRING)));
}

void bz_host_constant(bz_site *n) {
    const bz_attribute *value = n->node->attributes;
    bz_tensor strings = BZ_VECTOR(n, BZ_STRINGS, "value_strings", "value_string");
    strings.type = BRAZE_STRING;
    strings.rank = strings.dims[0] == 1 && strcmp(value->name, "value_string") == 0 ? 0 : 1;
    if (value->kind != BZ_ATTRIBUTE_TENSOR && value->kind != BZ_ATTRIBUTE_STRINGS)
        bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" holds no value", value->name);
    else
        bz_host_out(n, 0, bz_value_borrow(value->kind == BZ_ATTRIBUTE_TENSOR ? value->tensor : &strings, n->error));
}

void bz_host_identity(bz_site *n) { bz_host_out(n, 0, bz_host_carry(n, 0)); }
