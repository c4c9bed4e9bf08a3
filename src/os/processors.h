/* How many processors this process may keep busy, and what only the system knows of them. */
#ifndef BZ_OS_PROCESSORS_H
#define BZ_OS_PROCESSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Those in the affinity mask. */
int bz_processors_allowed(void);
/* The tightest CPU quota of the process's control groups (version 1 or 2) and their ancestors, in processors, or 0
 * when there is none. `membership` and `mount` are /proc/self/cgroup and /sys/fs/cgroup outside tests. */
double bz_processors_quota(const char *membership, const char *mount);
/* The lesser of the two, with the quota rounded to the nearest, and at least 1. */
int bz_processors_usable(void);
/* The same for one of so many processes that share the machine, and may each be bound to a part of it. */
int bz_processors_shared(int processes);

/* The bytes of a core's data cache at level 1 or 2. Virtual machines and Arm kernels may give 0 or nonsense. */
int64_t bz_processor_cache_size(int level);
/* A line that lists the instruction sets. */
bool bz_processor_features(char *line, size_t size);
/* Asks that this process may use AMX's tiles, on a processor that has them. */
bool bz_processor_request_amx(void);
/* Arm's SDOT and UDOT. */
bool bz_processor_has_arm_dots(void);

#endif
