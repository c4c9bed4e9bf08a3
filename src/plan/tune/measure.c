/* Timing one kernel. */
#include "os/clock.h"
#include "plan/step.h"

enum { CAPTURED_LAUNCHES = 20, ROUNDS = 3 };

static bool keep_fastest(double start, int launches, double *seconds) {
    double each = (bz_seconds() - start) / launches;
    *seconds = *seconds == 0 || each < *seconds ? each : *seconds;
    return true;
}

bool bz_time_kernel(bz_kernel *kernel, const bz_launch *launch, double *seconds, bz_error *err) {
    bz_stream *stream = launch->stream;
    const bz_device_calls *calls = stream->device->calls;
    bool done = true;
    *seconds = 0;
    for (int round = 0; done && !calls->record_begin && round < ROUNDS; round++) {
        double start = bz_seconds();
        done = kernel->launch(kernel, launch, err) && keep_fastest(start, 1, seconds);
    }
    if (!calls->record_begin)
        return done;

    /* Many launches in one CUDA graph, since a single one is shorter than the wait for it. */
    if (!calls->record_begin(stream, err))
        return false;
    for (int i = 0; done && i < CAPTURED_LAUNCHES; i++)
        done = kernel->launch(kernel, launch, err);
    bz_error later;
    bz_recording *recording = calls->record_end(stream, done ? err : &later);
    for (int round = 0; done && recording && round < ROUNDS; round++) {
        double start = bz_seconds();
        done = calls->replay(stream, recording, err) && calls->wait(stream, err) &&
               keep_fastest(start, CAPTURED_LAUNCHES, seconds);
    }
    if (recording)
        calls->recording_destroy(stream, recording);
    return done && recording;
}
