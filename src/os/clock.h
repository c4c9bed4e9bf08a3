/* Time. */
#ifndef BZ_OS_CLOCK_H
#define BZ_OS_CLOCK_H

/* Seconds on a clock that only moves forward. */
double bz_seconds(void);

#endif
