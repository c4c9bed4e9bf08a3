#include "os/entropy.h"

#include <sys/random.h>
#include <unistd.h>

bool bz_entropy(void *bytes, size_t size) { return getentropy(bytes, size) == 0; }
