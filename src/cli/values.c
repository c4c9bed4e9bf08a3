#include "cli/values.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>

enum { SHOWN_ELEMENTS = 8, SHOWN_ITEMS = 4 };

static void print_element(const bz_tensor *t, int64_t index) {
    fputs(bz_printable_of(bz_element_label(t, index).text).text, stdout);
}

static void print_statistics(const bz_tensor *t) {
    int64_t count = bz_tensor_count(t), nans = 0, lowest = -1, highest = -1;
    double sum = 0, low = 0, high = 0;
    for (int64_t i = 0; i < count; i++) {
        double x = bz_tensor_real(t, i);
        if (isnan(x)) {
            nans++;
            continue;
        }
        sum += x;
        if (lowest < 0 || x < low) {
            lowest = i;
            low = x;
        }
        if (highest < 0 || x > high) {
            highest = i;
            high = x;
        }
    }
    if (nans < count) {
        fputs(", min ", stdout);
        print_element(t, lowest);
        printf(", mean %.6g, max ", sum / (double)(count - nans));
        print_element(t, highest);
        printf(" (at %" PRId64 ")", highest);
    }
    if (nans)
        printf(", %" PRId64 " NaN", nans);
}

static void print_tensor(const bz_tensor *t, int indent) {
    int64_t count = bz_tensor_count(t);
    printf("%s %s", bz_dtype(t->type)->name, bz_dims_label(t->rank, t->dims).text);
    if (count > SHOWN_ELEMENTS && t->type != BRAZE_STRING)
        print_statistics(t);
    printf("\n%*s[", indent, "");
    for (int64_t i = 0; i < bz_min(count, SHOWN_ELEMENTS); i++) {
        fputs(i ? ", " : "", stdout);
        print_element(t, i);
    }
    puts(count > SHOWN_ELEMENTS ? ", ...]" : "]");
}

static void print_value(const braze_value *value, int indent) {
    if (value->kind == BRAZE_TENSOR)
        print_tensor(&value->tensor, indent);
    else if (value->kind == BRAZE_SEQUENCE)
        printf("sequence of %zu\n", value->item_count);
    else
        puts(value->kind == BRAZE_MAP ? "map" : "none");
    for (size_t i = 0; i < value->item_count && i < SHOWN_ITEMS; i++) {
        if (value->kind == BRAZE_MAP)
            printf("%*s%s: ", indent, "", i ? "values" : "keys");
        else
            printf("%*s%zu: ", indent, "", i);
        print_value(value->items[i], indent + 2);
    }
    if (value->item_count > SHOWN_ITEMS)
        printf("%*s...\n", indent, "");
}

void cli_summarise(const char *name, const braze_value *value) {
    printf("%s: ", bz_printable_of(name).text);
    print_value(value, 2);
}
