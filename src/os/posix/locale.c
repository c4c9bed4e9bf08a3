#include "os/locale.h"

#include "os/lock.h"

#include <locale.h>

static locale_t plain;

static void find_plain_locale(void) { plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

bz_locale bz_enter_c_locale(void) {
    static bz_once once;
    bz_call_once(&once, find_plain_locale);
    return (bz_locale){uselocale(plain)};
}

void bz_leave_c_locale(bz_locale previous) { uselocale(previous.opaque); }

bz_locale bz_enter_utf8(void) {
    locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale = locale ? locale : newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return (bz_locale){locale ? uselocale(locale) : (locale_t)0};
}

void bz_leave_utf8(bz_locale previous) {
    if (previous.opaque)
        freelocale(uselocale(previous.opaque));
}
