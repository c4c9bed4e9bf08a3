#ifndef BZ_BASE_CONTROLS_H
#define BZ_BASE_CONTROLS_H

#include <stddef.h>

/* The bytes of the character at `text` if a terminal would obey it, else 0. Its code is the last of those bytes:
 * U+0080 to U+009F take two. */
static inline size_t bz_control_size(const char *text) {
    const unsigned char *c = (const unsigned char *)text;
    if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
        return 2;
    return c[0] < ' ' || c[0] == 0x7f;
}

#endif
