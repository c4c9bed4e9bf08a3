/* Making a call fail, and counting what has not been given back. It is part of the driver, which the others link. */
#include "stand_in.h"

EXPORT atomic_long stand_in_calls_left, stand_in_objects;

bool stand_in_fails(void) { return stand_in_calls_left > 0 && --stand_in_calls_left == 0; }

void *stand_in_create(size_t size) {
    void *object = stand_in_fails() ? NULL : calloc(1, size);
    stand_in_objects += object != NULL;
    return object;
}

int stand_in_destroy(void *object) {
    stand_in_objects -= object != NULL;
    free(object);
    return 0;
}
