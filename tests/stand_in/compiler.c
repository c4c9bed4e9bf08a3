/* NVRTC and hipRTC: builds the kernel source for the host, as C unless it has templates. The result is a shared library
 * in STAND_IN_FOLDER, named by the hash of its source so that it is built once, and the "code" is its path. */
#include "stand_in.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INVALID_INPUT = 3, INVALID_OPTION = 5, COMPILATION_FAILED = 6, INTERNAL_ERROR = 11, MOST_PARAMETERS = 512 };

typedef struct program {
    char *source;
    size_t size;
    bool has_templates;
    char architecture[40]; /* the option that tells it to the source */
    char path[PATH_MAX], log[4096];
} program;

extern const char stand_in_twins[];

static const char preamble[] =
    "typedef struct { unsigned x, y, z; } stand_in_triple;\n"
    "static struct { stand_in_triple thread, block, threads, blocks; void (*barrier)(int);\n"
    "                unsigned (*shuffle)(unsigned, int); } stand_in_thread;\n"
    "typedef struct { void (*run)(const void *); void *view; __SIZE_TYPE__ size, count;\n"
    "                 const __SIZE_TYPE__ *layout; } stand_in_entry;\n"
    "#define threadIdx stand_in_thread.thread\n"
    "#define blockIdx stand_in_thread.block\n"
    "#define blockDim stand_in_thread.threads\n"
    "#define gridDim stand_in_thread.blocks\n"
    "#define __syncthreads() stand_in_thread.barrier(__LINE__)\n"
    "#define __threadfence() ((void)0)\n"
    "#define bz_shuffle_word(word, mask) stand_in_thread.shuffle(word, mask)\n"
    "#define atomicCAS(address, expected, value) __sync_val_compare_and_swap(address, expected, value)\n"
    "#define atomicAdd(address, value) ({ __auto_type at_ = (address); __auto_type old_ = *at_; *at_ += (value); old_; "
    "})\n"
    "#line 1 \"braze\"\n";

typedef struct span {
    const char *start;
    int length;
} span;

static span last_word(const char *start, const char *end) {
    while (end > start && isspace((unsigned char)end[-1]))
        end--;
    const char *word = end;
    while (word > start && (isalnum((unsigned char)word[-1]) || word[-1] == '_'))
        word--;
    return (span){word, (int)(end - word)};
}

/* Writes the kernel_entry of the kernel whose parameters start at `list`. */
static void write_entry(FILE *out, span kernel, const char *list) {
    span names[MOST_PARAMETERS];
    int count = 0;
    fprintf(out, "\n#define K(suffix) %.*s##suffix\ntypedef struct {", kernel.length, kernel.start);
    for (const char *at = list; at[-1] != ')' && count < MOST_PARAMETERS;) {
        int length = (int)strcspn(at, ",)");
        names[count++] = last_word(at, at + length);
        fprintf(out, "%.*s;", length, at);
        at += length + 1;
    }
    fprintf(out, "} K(_parameters);\nstatic void K(_run)(const void *bytes) { const K(_parameters) *p = (const "
                 "K(_parameters) *)bytes; K()(");
    for (int i = 0; i < count; i++)
        fprintf(out, "%sp->%.*s", i ? ", " : "", names[i].length, names[i].start);
    fprintf(out, "); }\nstatic const __SIZE_TYPE__ K(_layout)[] = {");
    for (int i = 0; i < count; i++)
        fprintf(out, "__builtin_offsetof(K(_parameters), %.*s), sizeof ((K(_parameters) *)0)->%.*s, ", names[i].length,
                names[i].start, names[i].length, names[i].start);
    fprintf(out,
            "};\nextern __attribute__((visibility(\"default\"))) const stand_in_entry K(_entry);\n"
            "const stand_in_entry K(_entry) =\n"
            "{K(_run), &stand_in_thread, sizeof(K(_parameters)), %d, K(_layout)};\n#undef K\n",
            count);
}

EXPORT int VENDOR(nvrtcCreateProgram, hiprtcCreateProgram)(program **result, const char *source, const char *name,
                                                           int header_count) {
    static const char marker[] = "#define BZ_ENTRY ", opening[] = "BZ_ENTRY(";
    program *p = name && header_count == 0 ? stand_in_create(sizeof *p) : NULL;
    FILE *out = p ? open_memstream(&p->source, &p->size) : NULL;
    if (!out) {
        stand_in_destroy(p);
        return INVALID_INPUT;
    }
    p->has_templates = strstr(source, "\ntemplate <") != NULL;
    fprintf(out, "%s%s%s", p->has_templates ? stand_in_twins : "", preamble, source);
    for (const char *at = source; (at = strstr(at, marker));) {
        at += strlen(marker);
        const char *list = strstr(at, opening);
        if (list && strchr(list, ')'))
            write_entry(out, (span){at, (int)strcspn(at, "\n")}, list + strlen(opening));
    }
    fclose(out);
    *result = p;
    return 0;
}

EXPORT int VENDOR(nvrtcDestroyProgram, hiprtcDestroyProgram)(program **p) {
    free((*p)->source);
    stand_in_destroy(*p);
    *p = NULL;
    return 0;
}

/* Its messages go to the file `log`. */
static bool run_compiler(const program *p, const char *source, const char *output, int log) {
    const char *words[] = {STAND_IN_CC,
                           p->has_templates ? "-std=gnu++17" : "-std=gnu11",
                           p->has_templates ? "-Og" : "-O1",
                           p->architecture,
                           "-fno-exceptions",
                           "-shared",
                           "-fPIC",
                           "-fvisibility=hidden",
                           "-fno-strict-aliasing",
                           "-fno-math-errno",
                           p->has_templates ? "-w" : "-Werror=implicit-function-declaration",
                           "-pipe",
                           p->has_templates ? "-xc++" : "-xc",
                           source,
                           "-o",
                           output,
                           "-lm",
                           "-xnone",
                           p->has_templates ? STAND_IN_DRIVER : "-lc",
#ifdef __SANITIZE_ADDRESS__
                           "-fsanitize=address",
                           "--param=asan-stack=0",
#endif
                           NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int status = 1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    if (posix_spawn(&child, words[0], &actions, NULL, (char **)words, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

/* A source that fails stays in the folder, to be read. */
static bool build(program *p) {
    char source[] = STAND_IN_FOLDER "/source-XXXXXX", output[sizeof source + 3];
    mkdir(STAND_IN_FOLDER, 0700);
    int file = mkostemp(source, O_CLOEXEC);
    FILE *log = tmpfile();
    snprintf(output, sizeof output, "%s.so", source);
    bool ok = file >= 0 && log && write(file, p->source, p->size) == (ssize_t)p->size &&
              run_compiler(p, source, output, fileno(log)) && rename(output, p->path) == 0;
    if (ok)
        unlink(source);
    if (log && fseek(log, 0, SEEK_SET) == 0)
        p->log[fread(p->log, 1, sizeof p->log - 1, log)] = 0;
    if (log)
        fclose(log);
    if (file >= 0)
        close(file);
    return ok;
}

/* The capability that the option names, 0 on AMD; or -1 if the device could not run the code. */
static int capability_of(const char *option) {
#ifdef STAND_IN_HIP
    const char *target = stand_in_wave() == 64 ? "--offload-arch=gfx90a" : "--offload-arch=gfx1100";
    return strncmp(option, target, strlen(target)) == 0 ? 0 : -1;
#else
    static const char real[] = "--gpu-architecture=sm_", ptx[] = "--gpu-architecture=compute_";
    bool is_real = strncmp(option, real, strlen(real)) == 0;
    if (!is_real && strncmp(option, ptx, strlen(ptx)) != 0)
        return -1;
    int capability = (int)strtol(strchr(option, '_') + 1, NULL, 10);
    return capability == stand_in_capability() || (!is_real && capability < stand_in_capability()) ? capability : -1;
#endif
}

EXPORT int VENDOR(nvrtcCompileProgram, hiprtcCompileProgram)(program *p, int option_count, const char *const *options) {
    int capability = option_count > 0 ? capability_of(options[0]) : -1;
    if (getenv("STAND_IN_NO_COMPILING") || capability < 0)
        return INVALID_OPTION;
    if (stand_in_fails())
        return INTERNAL_ERROR;
    snprintf(p->architecture, sizeof p->architecture, "-DBZ_WARP_ARCH=%d", p->has_templates ? 10 * capability : 0);
    uint64_t hash = 0xcbf29ce484222325U + (uint64_t)(p->has_templates * capability); /* FNV-1a */
    for (size_t i = 0; i < p->size; i++)
        hash = (hash ^ (unsigned char)p->source[i]) * 0x100000001b3U;
    snprintf(p->path, sizeof p->path, "%s/%016llx.so", STAND_IN_FOLDER, (unsigned long long)hash);
    return access(p->path, R_OK) == 0 || build(p) ? 0 : COMPILATION_FAILED;
}

EXPORT int VENDOR(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize)(const program *p, size_t *size) {
    *size = strlen(p->log) + 1;
    return 0;
}

EXPORT int VENDOR(nvrtcGetProgramLog, hiprtcGetProgramLog)(const program *p, char *log) {
    memcpy(log, p->log, strlen(p->log) + 1);
    return 0;
}

EXPORT int VENDOR(nvrtcGetCUBINSize, hiprtcGetCodeSize)(const program *p, size_t *size) {
    *size = strlen(p->path) + 1;
    return stand_in_fails() ? INTERNAL_ERROR : 0;
}

EXPORT int VENDOR(nvrtcGetCUBIN, hiprtcGetCode)(const program *p, char *code) {
    memcpy(code, p->path, strlen(p->path) + 1);
    return stand_in_fails() ? INTERNAL_ERROR : 0;
}

EXPORT const char *VENDOR(nvrtcGetErrorString, hiprtcGetErrorString)(int result) {
    return result == COMPILATION_FAILED ? VENDOR("NVRTC_ERROR_COMPILATION", "HIPRTC_ERROR_COMPILATION")
                                        : "refused by the stand-in";
}

EXPORT int VENDOR(nvrtcVersion, hiprtcVersion)(int *major, int *minor) {
    *major = VENDOR(STAND_IN_TOOLKIT, 9);
    *minor = 0;
    return 0;
}

#ifndef STAND_IN_HIP
static const int known[] = {STAND_IN_TOOLKIT == 12 ? 61 : 120, 75, 80, 86};

EXPORT int nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof known / sizeof *known;
    return stand_in_fails() ? INTERNAL_ERROR : 0;
}

EXPORT int nvrtcGetSupportedArchs(int *capabilities) {
    memcpy(capabilities, known, sizeof known);
    return stand_in_fails() ? INTERNAL_ERROR : 0;
}

EXPORT int nvrtcGetPTXSize(const program *p, size_t *size) { return nvrtcGetCUBINSize(p, size); }
EXPORT int nvrtcGetPTX(const program *p, char *text) { return nvrtcGetCUBIN(p, text); }
#endif
