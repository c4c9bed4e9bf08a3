/* The instructions of backends/cuda/tensor_cores/warp.cuh, after the PTX ISA manual. Kernels link against these. */
#include "stand_in.h"

#include <math.h>
#include <stdint.h>

enum { LANES = 32, PIECE = 16, MOST_THREADS = 1024, MOST_COPIES = 256, TF32_DROPPED = 0x1fff };

static void require(bool holds, const char *problem) {
    if (!holds) {
        stand_in_refuse(0, problem);
        abort();
    }
}

static void *shared(unsigned address, unsigned bytes) {
    require(address % bytes == 0 && (size_t)address + bytes <= stand_in_block()->shared_bytes,
            "an access to shared memory is misaligned or out of bounds");
    return stand_in_block()->shared + address;
}

static const void *aligned(const void *from) {
    require((uintptr_t)from % PIECE == 0, "a load of 16 bytes is misaligned");
    return from;
}

EXPORT unsigned bz_load_shared_word(unsigned address) { return *(unsigned *)shared(address, 4); }
EXPORT void bz_store_shared_word(unsigned address, unsigned word) { *(unsigned *)shared(address, 4) = word; }
EXPORT void bz_load_shared(unsigned *w, unsigned address) { memcpy(w, shared(address, PIECE), PIECE); }
EXPORT void bz_store_shared(unsigned address, const unsigned *w) { memcpy(shared(address, PIECE), w, PIECE); }
EXPORT void bz_load_fresh(unsigned *w, const void *from) { memcpy(w, aligned(from), PIECE); }

EXPORT unsigned bz_count_arrival(unsigned *counter, unsigned last) {
    unsigned old = *counter;
    *counter = old >= last ? 0 : old + 1;
    return old;
}

/* cp.async. The target is junk from the request until the wait, as it may be on a card. */

typedef struct queue {
    uint64_t block;
    unsigned requested, done, groups;
    struct {
        const void *from;
        unsigned to, bytes, group;
    } copies[MOST_COPIES];
} queue;

static queue *own_queue(void) {
    static queue queues[MOST_THREADS];
    queue *q = &queues[stand_in_block()->thread];
    if (q->block != stand_in_block()->number)
        q->requested = q->done = q->groups = 0;
    q->block = stand_in_block()->number;
    return q;
}

EXPORT void bz_copy_async(unsigned to, const void *from, int bytes) {
    queue *q = own_queue();
    require(bytes >= 0 && bytes <= PIECE && q->requested - q->done < MOST_COPIES, "too large a copy, or too many");
    memset(shared(to, PIECE), 0xff, PIECE);
    q->copies[q->requested++ % MOST_COPIES] = (__typeof__(*q->copies)){aligned(from), to, (unsigned)bytes, q->groups};
}

EXPORT void bz_commit_copies(void) { own_queue()->groups++; }

EXPORT void stand_in_await_copies(int pending) {
    queue *q = own_queue();
    for (; q->done < q->requested && q->copies[q->done % MOST_COPIES].group + (unsigned)pending < q->groups;
         q->done++) {
        __auto_type copy = &q->copies[q->done % MOST_COPIES];
        memcpy(memset(shared(copy->to, PIECE), 0, PIECE), copy->from, copy->bytes);
    }
}

/* What a whole warp does at once. These are a lane's registers. */
typedef struct operands {
    unsigned a[4], b[2];
    void *result;
} operands;

static const operands *of(void *const *lanes, int lane) { return lanes[lane]; }

static void vote(void *const *lanes) {
    bool any = false;
    for (int lane = 0; lane < LANES; lane++)
        any |= of(lanes, lane)->a[0];
    for (int lane = 0; lane < LANES; lane++)
        *(bool *)of(lanes, lane)->result = any;
}

EXPORT bool stand_in_any(bool condition) {
    stand_in_together(vote, &(operands){{condition}, .result = &condition});
    return condition;
}

static void broadcast(void *const *lanes) {
    for (int lane = 0; lane < LANES; lane++)
        *(unsigned *)of(lanes, lane)->result = of(lanes, (int)of(lanes, lane)->b[0] % LANES)->a[0];
}

EXPORT unsigned stand_in_broadcast(unsigned word, int lane) {
    stand_in_together(broadcast, &(operands){{word}, {(unsigned)lane}, &word});
    return word;
}

/* ldmatrix: lane 8m + r names row r of matrix m, and lane 4r + c gets that row's pair c in its register m. */
static void load_matrices(void *const *lanes, bool transposed) {
    for (int m = 0; m < 4; m++) {
        uint16_t e[8][8];
        for (int r = 0; r < 8; r++)
            memcpy(e[r], shared(of(lanes, 8 * m + r)->a[0], PIECE), PIECE);
        for (int lane = 0; lane < LANES; lane++) {
            int r = lane / 4, c = lane % 4 * 2;
            ((unsigned *)of(lanes, lane)->result)[m] =
                transposed ? e[c][r] | (unsigned)e[c + 1][r] << 16 : e[r][c] | (unsigned)e[r][c + 1] << 16;
        }
    }
}
static void load_plain(void *const *lanes) { load_matrices(lanes, false); }
static void load_transposed(void *const *lanes) { load_matrices(lanes, true); }

EXPORT void bz_load_square(unsigned *w, unsigned address) {
    stand_in_together(load_plain, &(operands){{address}, .result = w});
}
EXPORT void bz_load_square_transposed(unsigned *w, unsigned address) {
    stand_in_together(load_transposed, &(operands){{address}, .result = w});
}

static float of_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* cvt.rna: ties go away from zero. */
EXPORT unsigned bz_round_tf32(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (isfinite(x) ? bits + (TF32_DROPPED + 1) / 2 : isnan(x) ? 0x7fffffff : bits) & ~(uint32_t)TF32_DROPPED;
}

typedef enum element { FLOAT16, BFLOAT16, TF32 } element;

static float decode(element type, uint32_t word, int half) {
    uint32_t bits = word >> 16 * half & 0xffff, size = (bits & 0x7fff) << 13;
    if (type != FLOAT16)
        return of_bits(type == TF32 ? word & ~(uint32_t)TF32_DROPPED : bits << 16);
    float x = size >= 0x0f800000 ? of_bits(size | 0x7f800000) : of_bits(size) * 0x1p112F;
    return bits >> 15 ? -x : x;
}

/* To the nearest, and ties to even. */
static uint32_t encode(element type, double x) {
    int fraction_bits = type == FLOAT16 ? 10 : 7, lowest = type == FLOAT16 ? -14 : -126;
    int exponent = fabs(x) < ldexp(1, lowest) || !isfinite(x) ? lowest : ilogb(x);
    double bits = ldexp(exponent - lowest, fraction_bits) + rint(ldexp(fabs(x), fraction_bits - exponent));
    return isnan(x) ? 0x7fff : (signbit(x) ? 0x8000 : 0) | (uint32_t)fmin(bits, type == FLOAT16 ? 0x7c00 : 0x7f80);
}

EXPORT unsigned stand_in_fma_halves(unsigned a, unsigned b, unsigned c, bool is_bfloat) {
    element type = is_bfloat ? BFLOAT16 : FLOAT16;
    uint32_t word = 0;
    for (int i = 0; i < 2; i++)
        word |= encode(type, (double)decode(type, a, i) * decode(type, b, i) + decode(type, c, i)) << 16 * i;
    return word;
}

/* The tensor cores truncate as they add. */
static float truncated(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= ~(uint64_t)0 << 29;
    memcpy(&x, &bits, sizeof x);
    return (float)x;
}

/* mma.m16n8: lane 4g + t has word t of each 16 bytes along the sum, of rows g and g + 8 of A in turn, and of column g
 * of B. Its sums are columns 2t and 2t + 1 of those two rows. */
static inline void multiply(void *const *lanes, element type, int pieces) {
    int each = type == TF32 ? 1 : 2;
    double a[16][16], b[16][8], sums[16][8] = {0};
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < pieces * each; i++) {
            const operands *own = of(lanes, lane);
            int piece = i / each, k = (piece * 4 + lane % 4) * each + i % each, word = 2 * piece;
            a[lane / 4][k] = decode(type, own->a[word], i % each);
            a[lane / 4 + 8][k] = decode(type, own->a[word + 1], i % each);
            b[k][lane / 4] = decode(type, own->b[piece], i % each);
        }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 4 * pieces * each; k++)
            for (int column = 0; column < 8; column++)
                sums[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < LANES; lane++) {
        float *d = of(lanes, lane)->result;
        for (int i = 0; i < 4; i++)
            d[i] = truncated(d[i] + sums[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2]);
    }
}
static void multiply_float16_k8(void *const *lanes) { multiply(lanes, FLOAT16, 1); }
static void multiply_float16(void *const *lanes) { multiply(lanes, FLOAT16, 2); }
static void multiply_bfloat16(void *const *lanes) { multiply(lanes, BFLOAT16, 2); }
static void multiply_tf32(void *const *lanes) { multiply(lanes, TF32, 2); }

EXPORT void bz_mma_float16_k8(float *d, unsigned a0, unsigned a1, unsigned b) {
    stand_in_together(multiply_float16_k8, &(operands){{a0, a1}, {b}, d});
}
EXPORT void bz_mma_float16(float *d, const unsigned *a, unsigned b0, unsigned b1) {
    stand_in_together(multiply_float16, &(operands){{a[0], a[1], a[2], a[3]}, {b0, b1}, d});
}
EXPORT void bz_mma_bfloat16(float *d, const unsigned *a, unsigned b0, unsigned b1) {
    stand_in_together(multiply_bfloat16, &(operands){{a[0], a[1], a[2], a[3]}, {b0, b1}, d});
}
EXPORT void bz_mma_tf32(float *d, const unsigned *a, unsigned b0, unsigned b1) {
    stand_in_together(multiply_tf32, &(operands){{a[0], a[1], a[2], a[3]}, {b0, b1}, d});
}

/* The same places, in integers. m8n8k16 has one piece of the upper rows only. */
static inline void multiply_bytes(void *const *lanes, int halves, int pieces) {
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 2 * halves; i++) {
            unsigned *d = (unsigned *)of(lanes, lane)->result + i;
            for (int k = 0; k < PIECE * pieces; k++) {
                unsigned a = of(lanes, lane / 4 * 4 + k / 4 % 4)->a[k / PIECE * 2 + i / 2];
                unsigned b = of(lanes, (lane % 4 * 2 + i % 2) * 4 + k / 4 % 4)->b[k / PIECE];
                *d += (unsigned)((uint8_t)(a >> k % 4 * 8) * (int8_t)(b >> k % 4 * 8));
            }
        }
}
static void multiply_bytes_m8(void *const *lanes) { multiply_bytes(lanes, 1, 1); }
static void multiply_bytes_m16(void *const *lanes) { multiply_bytes(lanes, 2, 2); }

EXPORT void bz_mma_bytes_m8(int *d, unsigned a, unsigned b) {
    stand_in_together(multiply_bytes_m8, &(operands){{a}, {b}, d});
}
EXPORT void bz_mma_bytes(int *d, const unsigned *a, unsigned b0, unsigned b1) {
    stand_in_together(multiply_bytes_m16, &(operands){{a[0], a[1], a[2], a[3]}, {b0, b1}, d});
}
