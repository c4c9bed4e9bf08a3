/* Runs each model that is named with every single change of mutate.h, or with each of its allocations failing. It tries
 * one in every STRIDE, and goes on after a crash. It is meant for a sanitized build. A changed model that crashed or
 * hung is left in the current folder.
 *
 *     fuzz_sweep changes|allocations STRIDE MODEL... */
#include "targets.h"

#include "allocations.h"
#include "mutate.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CPU_SECONDS = 3, MOST_FINDINGS_OF_A_MODEL = 4 };

/* Shared with the child that does the work. */
typedef struct sweep {
    bool starves;
    size_t stride, at, tried, ran;
} sweep;

static bool change(bz_span model, size_t at, bz_text *out) {
    return mutate(model, at / MUTATIONS_OF_A_PLACE, (int)(at % MUTATIONS_OF_A_PLACE), out);
}

static bool try_model(sweep *s, fuzz_target *target, bz_span model, bz_error *err) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS}, NULL);
    s->tried++;
    bool ran = target(model, err);
    s->ran += ran;
    return ran;
}

static void try_changes(sweep *s, bz_span model) {
    for (size_t end = mutation_places(model) * MUTATIONS_OF_A_PLACE; s->at < end; s->at += s->stride) {
        bz_text changed = {0};
        if (change(model, s->at, &changed))
            try_model(s, fuzz_run, (bz_span){changed.bytes, changed.size}, &(bz_error){0});
        bz_text_free(&changed);
    }
}

static void try_allocations(sweep *s, bz_span model) {
    bz_error err;
    bool goes_on = fuzz_run_unlimited(model, &err); /* which also makes the tables that last */
    for (; goes_on; s->at += s->stride) {
        int64_t before = allocated_bytes;
        allocations_left = (int64_t)s->at + 1;
        if (!try_model(s, fuzz_run_unlimited, model, &err) && err.status != BRAZE_NO_MEMORY)
            fuzz_abort(err.message);
        goes_on = allocations_left == 0;
        REQUIRE(allocated_bytes == before);
    }
}

static void report(const sweep *s, const char *path, bz_span model, int status) {
    char name[512];
    bz_text changed = {0};
    bz_error err;
    bool hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF;
    snprintf(name, sizeof name, "%s-%s-%zu", hung ? "slow" : "crash", basename(path), s->at);
    fprintf(stderr, "found %s\n", name);
    if (!s->starves && change(model, s->at, &changed) &&
        !bz_file_write(name, &(bz_span){changed.bytes, changed.size}, 1, &err))
        fprintf(stderr, "%s\n", err.message);
    bz_text_free(&changed);
}

static int count_findings(sweep *s, const char *path, bz_span model) {
    int findings = 0;
    for (s->at = model.size % s->stride; findings < MOST_FINDINGS_OF_A_MODEL; s->at += s->stride) {
        int status = 1;
        pid_t child = fork();
        if (child == 0) {
            (s->starves ? try_allocations : try_changes)(s, model);
            _exit(0);
        }
        if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
            break;
        report(s, path, model, status);
        findings++;
    }
    return findings;
}

int main(int argc, char **argv) {
    size_t stride = argc > 3 ? strtoul(argv[2], NULL, 10) : 0; /* an even one would miss a change at every place */
    sweep *s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (stride % 2 == 0 || s == MAP_FAILED ||
        (strcmp(argv[1], "changes") != 0 && strcmp(argv[1], "allocations") != 0)) {
        fputs("usage: fuzz_sweep changes|allocations ODD_STRIDE MODEL...\n", stderr);
        return 2;
    }
    *s = (sweep){strcmp(argv[1], "allocations") == 0, stride};
    int findings = 0;
    for (int i = 3; i < argc; i++) {
        bz_span model;
        bz_error err;
        if (!bz_file_map(argv[i], &model, &err)) {
            fprintf(stderr, "%s: %s\n", argv[i], err.message);
            return 2;
        }
        findings += count_findings(s, argv[i], model);
        bz_file_unmap(model);
    }
    printf("%zu tries, of which %zu ran to the end; %d findings\n", s->tried, s->ran, findings);
    return findings > 0;
}
