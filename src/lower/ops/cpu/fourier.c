/* DFT and STFT by a fast Fourier transform, which reads each frame where it lies in the signal. */
#include "lower/ops/cpu/cpu.h"
#include "lower/parallel.h"

#include <math.h>

/* A shorter frame is one small product. A longer one, in each lane of a vector, outgrows the caches. */
enum { SHORTEST = 64, LONGEST = 1 << 14 };

bool bz_suits_fft(int64_t length) {
    if (length < SHORTEST || length > LONGEST)
        return false;
    for (int radix = 2; radix <= BZ_LARGEST_RADIX; radix++)
        while (length % radix == 0)
            length /= radix;
    return length == 1;
}

/* By repeated multiplication in float64, whose drift stays far below float32's rounding. */
static float *roots_of_unity(bz_site *n, int64_t length) {
    float *roots = bz_host_allocate(n, 2 * (size_t)length, sizeof *roots);
    double cosine = cos(2 * M_PI / (double)length), sine = -sin(2 * M_PI / (double)length), re = 1, im = 0;
    for (int64_t k = 0; roots && k < length; k++) {
        roots[2 * k] = (float)re;
        roots[2 * k + 1] = (float)im;
        double next = re * cosine - im * sine;
        im = re * sine + im * cosine;
        re = next;
    }
    return roots;
}

typedef struct job {
    const bz_fourier_kernels *kernels;
    bz_frames frames;
} job;

static void transform_group(const void *state, int64_t group, void *scratch) {
    const job *j = state;
    j->kernels->transform(&j->frames, group, scratch);
}

/* The result has the `rank` dimensions of the frames, and then those of a spectrum. */
static void transform(bz_site *n, bz_frames frames, int rank, const int64_t *leading) {
    int64_t dims[BZ_MAX_RANK];
    frames.count = 1;
    for (int axis = 0; axis < rank; axis++)
        frames.count *= dims[axis] = leading[axis];
    dims[rank] = frames.kept;
    dims[rank + 1] = 2;
    braze_value *y = bz_host_create_unset(n, BRAZE_FLOAT32, rank + 2, dims);
    float *roots = roots_of_unity(n, frames.length);
    if (y && roots) {
        frames.y = y->tensor.data;
        frames.roots = roots;
        job j = {bz_host_vectors(n).fourier, frames};
        bz_host_share(n, bz_ceil_div(frames.count, j.kernels->lanes), 64 * frames.length,
                      j.kernels->scratch_bytes(frames.length), transform_group, &j);
    }
    bz_host_out(n, 0, y);
    bz_free(roots);
}

/* The lowering has checked the node, and the segment's guards keep that true. Only an input that is no numeric tensor
 * comes here without it. */
static bool was_lowered(bz_site *n) {
    for (int i = 0; i < n->node->inputs.count; i++)
        if (bz_has_input(n, i))
            bz_host_tensor(n, i, BZ_NUMBERS | BZ_BOOLS);
    return !bz_rejected(n);
}

static int64_t integer_input(bz_site *n, int index, int64_t otherwise) {
    return bz_has_input(n, index) ? bz_host_integer(n, bz_host_in(n, index), "an input") : otherwise;
}

void bz_host_dft(bz_site *n) {
    if (!was_lowered(n))
        return;
    const bz_tensor *x = &bz_host_in(n, 0)->tensor;
    int64_t given = x->dims[x->rank - 2], length = integer_input(n, 1, given);
    bz_frames frames = {.x = x->data,
                        .parts = (int)x->dims[x->rank - 1],
                        .signal_length = given,
                        .per_signal = 1,
                        .samples = bz_min(given, length),
                        .length = length,
                        .kept = bz_attribute_int(n, "onesided", 0) ? length / 2 + 1 : length,
                        .is_inverse = bz_attribute_int(n, "inverse", 0)};
    transform(n, frames, x->rank - 2, x->dims);
}

void bz_host_stft(bz_site *n) {
    if (!was_lowered(n))
        return;
    const bz_tensor *x = &bz_host_in(n, 0)->tensor, *window = bz_has_input(n, 2) ? &bz_host_in(n, 2)->tensor : NULL;
    int64_t hop = integer_input(n, 1, 1), length = integer_input(n, 3, window ? window->dims[0] : x->dims[1]);
    if (bz_rejected(n))
        return;
    bz_frames frames = {.x = x->data,
                        .window = window ? window->data : NULL,
                        .parts = x->rank == 2 ? 1 : (int)x->dims[2],
                        .signal_length = x->dims[1],
                        .per_signal = (x->dims[1] - length) / hop + 1,
                        .hop = hop,
                        .samples = length,
                        .length = length,
                        .kept = bz_attribute_int(n, "onesided", 1) ? length / 2 + 1 : length};
    transform(n, frames, 2, (int64_t[]){x->dims[0], frames.per_signal});
}
