/* Giving a thread its own current device back. */
#include "engine/device.h"

enum { VENDORS = 2 };

static _Thread_local struct displaced {
    void (*restore)(intptr_t previous);
    intptr_t previous;
} displaced[VENDORS];

void bz_device_note_displaced(void (*restore)(intptr_t previous), intptr_t previous) {
    struct displaced *note = displaced;
    while (note->restore && note->restore != restore)
        note++;
    if (!note->restore)
        *note = (struct displaced){restore, previous};
}

void bz_device_leave(void) {
    for (struct displaced *note = displaced; note < displaced + VENDORS && note->restore; note++) {
        note->restore(note->previous);
        note->restore = NULL;
    }
}
