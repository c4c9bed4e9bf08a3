/* Just enough of cuDNN 8.9.7 and of HIP 5.7.1 to be refused. With STAND_IN_UPGRADED, cuDNN claims to be 9.99. */
#include "stand_in.h"

EXPORT size_t cudnnGetVersion(void) { return getenv("STAND_IN_UPGRADED") ? 99900 : 8907; }

EXPORT int hipRuntimeGetVersion(int *version) {
    *version = 50700001;
    return 0;
}
