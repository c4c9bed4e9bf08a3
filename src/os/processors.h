/* How many processors this process may keep busy. */
#ifndef BZ_OS_PROCESSORS_H
#define BZ_OS_PROCESSORS_H

/* Those in the affinity mask. */
int bz_processors_allowed(void);
/* The tightest CPU quota of the process's control groups (version 1 or 2) and their ancestors, in processors, or 0
 * when there is none. `membership` and `mount` are /proc/self/cgroup and /sys/fs/cgroup outside tests. */
double bz_processors_quota(const char *membership, const char *mount);
/* The lesser of the two, with the quota rounded to the nearest, and at least 1. */
int bz_processors_usable(void);
/* The same for one of so many processes that share the machine, and may each be bound to a part of it. */
int bz_processors_shared(int processes);

#endif
