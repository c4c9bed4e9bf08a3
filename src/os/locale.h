/* The C library's locale on this thread, whatever the host program has chosen. */
#ifndef BZ_OS_LOCALE_H
#define BZ_OS_LOCALE_H

typedef struct bz_locale {
    void *opaque;
} bz_locale;

/* Numbers have a decimal point. Takes no memory and cannot fail. Returns what bz_leave_c_locale takes. */
bz_locale bz_enter_c_locale(void);
void bz_leave_c_locale(bz_locale previous);
/* Likewise, and text is UTF-8 where the system has such a locale. */
bz_locale bz_enter_utf8(void);
void bz_leave_utf8(bz_locale previous);

#endif
