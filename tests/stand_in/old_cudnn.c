/* Just enough of cuDNN 8.9.7 to be refused. */
#include "stand_in.h"

EXPORT size_t cudnnGetVersion(void) { return 8907; }
