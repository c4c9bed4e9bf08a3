/* Runs a kernel with one fibre for each thread, a block at a time. A wave goes as far as it can before the next one
 * starts, which is what exposes a missing barrier. The caller holds the device's lock. */
#include "stand_in.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_THREADS = 1024, WIDEST_WAVE = 64, STACK_BYTES = 256 << 10, JUNK = 0x7fc07fc0 };

#ifdef __x86_64__
/* swapcontext makes a system call, and is 30 times slower than this. */
typedef void *context;
void stand_in_switch(context *from, context *to);
__asm__(".text\n.hidden stand_in_switch\n.globl stand_in_switch\nstand_in_switch:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");

__attribute__((no_sanitize("address"))) static void prepare(context *c, char *stack, size_t bytes,
                                                            void (*start)(void)) {
    uintptr_t *top = (uintptr_t *)(stack + bytes);
    top[-2] = (uintptr_t)start;
    *c = top - 8;
}
#else
#include <ucontext.h>
typedef ucontext_t context;
static void stand_in_switch(context *from, context *to) { swapcontext(from, to); }

static void prepare(context *c, char *stack, size_t bytes, void (*start)(void)) {
    getcontext(c);
    c->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(c, start, 0);
}
#endif

typedef enum state { READY, AT_SHUFFLE, AT_INSTRUCTION, AT_BARRIER, DONE } state;

typedef struct fibre {
    context context;
    state state;
    int detail; /* the barrier's line, or the shuffle's mask */
    unsigned given, taken;
    wave_instruction *instruction;
    void *operands;
    triple index;
} fibre;

static struct {
    fibre fibres[MOST_THREADS], *running;
    context scheduler;
    char *stacks;
    const kernel_entry *kernel;
    const void *parameters;
    bool reverse;
    int wave;
} block;

static running_block visible;

running_block *stand_in_block(void) { return &visible; }

static void pause_at(state where, int detail) {
    block.running->state = where;
    block.running->detail = detail;
    stand_in_switch(&block.running->context, &block.scheduler);
}

static void barrier(int line) { pause_at(AT_BARRIER, line); }

static unsigned shuffle(unsigned word, int mask) {
    block.running->given = word;
    pause_at(AT_SHUFFLE, mask);
    return block.running->taken;
}

void stand_in_together(wave_instruction *instruction, void *operands) {
    block.running->instruction = instruction;
    block.running->operands = operands;
    pause_at(AT_INSTRUCTION, 0);
}

/* A fibre serves the same thread of every block in turn. */
static void fibre_main(void) {
    for (;;) {
        block.kernel->run(block.parameters);
        pause_at(DONE, 0);
    }
}

static int64_t in_order(int64_t i, int64_t count) { return block.reverse ? count - 1 - i : i; }

static triple position(int64_t index, triple size) {
    return (triple){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                    (unsigned)(index / size.x / size.y)};
}

static bool complain(const char *problem) {
    fprintf(stderr, "stand-in: in block %u, %s\n", block.kernel->view->block.x, problem);
    return false;
}

static bool run_instruction(const fibre *lanes, int count) {
    void *operands[WIDEST_WAVE];
    for (int i = 0; i < block.wave; i++) {
        if (i >= count || lanes[i].state != AT_INSTRUCTION || lanes[i].instruction != lanes[0].instruction)
            return complain("only some lanes of a wave reached an instruction that needs all");
        operands[i] = lanes[i].operands;
    }
    lanes[0].instruction(operands);
    return true;
}

/* Until each lane is at a barrier or done. */
static bool run_wave(fibre *lanes, int count) {
    for (;;) {
        int shuffling = 0, meeting = 0;
        for (int i = 0; i < count; i++) {
            block.running = &lanes[in_order(i, count)];
            block.kernel->view->thread = block.running->index;
            visible.thread = (int)(block.running - block.fibres);
            stand_in_switch(&block.scheduler, &block.running->context);
            shuffling += block.running->state == AT_SHUFFLE;
            meeting += block.running->state == AT_INSTRUCTION;
        }
        if (meeting && !run_instruction(lanes, count))
            return false;
        if (meeting)
            continue;
        if (shuffling == 0)
            return true;
        if (shuffling < count)
            return complain("only some lanes of a wave reached a shuffle");
        for (int lane = 0; lane < count; lane++) {
            int other = lane ^ lanes[lane].detail;
            lanes[lane].taken = other < count ? lanes[other].given : JUNK;
        }
    }
}

static bool run_block(int count) {
    int waves = (count + block.wave - 1) / block.wave;
    const fibre *first = block.fibres;
    do {
        for (int i = 0; i < waves; i++) {
            int start = (int)in_order(i, waves) * block.wave;
            if (!run_wave(&block.fibres[start], count - start < block.wave ? count - start : block.wave))
                return false;
        }
        for (int i = 1; i < count; i++)
            if (block.fibres[i].state != first->state || block.fibres[i].detail != first->detail)
                return complain("only some threads reached a barrier");
    } while (first->state != DONE);
    return true;
}

bool stand_in_run_grid(const kernel_entry *kernel, const void *parameters, const grid *g) {
    triple blocks = g->blocks, threads = g->threads;
    const char *order = getenv("STAND_IN_ORDER");
    if (!block.stacks)
        block.stacks = mmap(NULL, (size_t)MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    block.kernel = kernel;
    block.parameters = parameters;
    block.reverse = order && strcmp(order, "reverse") == 0;
    block.wave = stand_in_wave();
    *kernel->view = (thread_view){.threads = threads, .blocks = blocks, .barrier = barrier, .shuffle = shuffle};
    if (block.stacks == MAP_FAILED)
        return complain("there is no memory for the threads' stacks");

    int count = (int)(threads.x * threads.y * threads.z);
    int64_t block_count = (int64_t)blocks.x * blocks.y * blocks.z;
    for (int i = 0; i < count; i++) {
        size_t stagger = (size_t)i % 64 * 320; /* keeps the tops of the stacks out of each other's cache sets */
        block.fibres[i].index = position(i, threads);
        prepare(&block.fibres[i].context, block.stacks + (size_t)i * STACK_BYTES, STACK_BYTES - stagger, fibre_main);
    }
    for (int64_t i = 0; i < block_count; i++) {
        kernel->view->block = position(in_order(i, block_count), blocks);
        visible.number++;
        memset(visible.shared, 0xff, visible.shared_bytes = g->shared_bytes);
        if (!run_block(count))
            return false;
    }
    return true;
}
