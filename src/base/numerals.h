/* Numbers as text, with a decimal point whatever locale the host program has chosen. */
#ifndef BZ_BASE_NUMERALS_H
#define BZ_BASE_NUMERALS_H

#include <stdarg.h>
#include <stddef.h>

/* As strtod. */
double bz_parse_real(const char *text, char **end);
/* As vsnprintf. */
int bz_format_list(char *text, size_t size, const char *format, va_list arguments);

#endif
