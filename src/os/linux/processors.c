#include "os/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

static int at_least_one(double count) { return count > 1 ? (int)count : 1; }

static int allowed_to(pid_t process) {
    cpu_set_t sets[8]; /* the kernel refuses a mask smaller than its own */
    if (sched_getaffinity(process, sizeof sets, sets) == 0)
        return CPU_COUNT_S(sizeof sets, sets);
    return at_least_one((double)sysconf(_SC_NPROCESSORS_ONLN));
}

int bz_processors_allowed(void) { return allowed_to(0); }

/* The number at `position` among the words of a file's first line. Where there is none, as with "max", 0. */
static double read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX + 32], line[64];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) > 0 ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    char *word = fgets(line, sizeof line, file);
    (void)fclose(file);
    for (int i = 0; word && i < position; i++)
        word = strchr(word + 1, ' ');
    return word ? (double)strtoll(word, NULL, 10) : 0;
}

static double folder_quota(const char *folder, bool unified) {
    double time = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    double period = time > 0 ? read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified) : 0;
    return period > 0 ? time / period : 0;
}

static double tighter(double a, double b) { return a > 0 && (b <= 0 || a < b) ? a : b; }

/* A container often sees its own group at the mount point, whatever its path, and the walk upwards ends there. */
static double group_quota(const char *mount, const char *group, bool unified) {
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s%s%s", mount, unified ? "" : "/cpu", group);
    if (length < 0 || (size_t)length >= sizeof folder)
        return 0;
    char *below_mount = folder + (size_t)length - strlen(group);
    double quota = folder_quota(folder, unified);
    for (char *slash = strrchr(below_mount, '/'); slash; slash = strrchr(below_mount, '/')) {
        *slash = '\0';
        quota = tighter(quota, folder_quota(folder, unified));
    }
    return quota;
}

static bool lists_cpu(char *controllers) {
    for (char *name = strsep(&controllers, ","); name; name = strsep(&controllers, ","))
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

double bz_processors_quota(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return 0;
    double quota = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) { /* "NUMBER:CONTROLLERS:PATH" */
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        bool unified = group && !*controllers;
        if (unified || (group && lists_cpu(controllers)))
            quota = tighter(quota, group_quota(mount, group, unified));
    }
    (void)fclose(file);
    return quota;
}

int bz_processors_usable(void) {
    int allowed = bz_processors_allowed();
    double quota = bz_processors_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return quota > 0 && quota < allowed ? at_least_one(quota + 0.5) : allowed;
}

/* The first process has all the processors of the machine, or of the container. */
int bz_processors_shared(int processes) {
    int allowed = bz_processors_allowed();
    int first = allowed_to(1);
    double total =
        tighter(first > allowed ? first : allowed, bz_processors_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
    return at_least_one(tighter(total / processes, allowed));
}

int64_t bz_processor_cache_size(int level) {
    return sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
}

bool bz_processor_features(char *line, size_t size) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    bool found = false;
    while (file && !found && fgets(line, (int)size, file))
        found = strncmp(line, "flags", strlen("flags")) == 0 || strncmp(line, "Features", strlen("Features")) == 0;
    if (file)
        (void)fclose(file);
    return found;
}

bool bz_processor_request_amx(void) {
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

bool bz_processor_has_arm_dots(void) {
#ifdef __aarch64__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}
