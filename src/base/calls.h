/* A library's functions are listed once, as X(result, name, parameters...). These make tables of such a list. */
#ifndef BZ_BASE_CALLS_H
#define BZ_BASE_CALLS_H

#define BZ_CALL_POINTER(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#define BZ_CALL_NAME(result, name, ...) #name,
#define BZ_CALL_NAME_FIELD(result, name, ...) const char *name; /* NOLINT(bugprone-macro-parentheses) */

#endif
