/* Timing each instruction of a call. This is for Rushlight's own tools, and is not installed. */
#ifndef RL_PROFILE_H
#define RL_PROFILE_H

#include "rushlight.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* After each OP, OPN and COPY, with times in nanoseconds on the monotonic clock. */
    void (*timed)(void *user, uint32_t instruction, int64_t start, int64_t end);
    /* At RETURN, with the scalar registers. */
    void (*returned)(void *user, const int64_t *scalars, size_t count);
    void *user;
} rl_profiler;

/* rl_call, reporting to `profiler` unless that is NULL. */
rl_status rl_call_profiled(rl_model *model, size_t method, const rl_tensor *inputs,
                           size_t input_count, rl_tensor *outputs, size_t output_count,
                           const rl_call_options *options, const rl_profiler *profiler,
                           rl_error *error);

#ifdef __cplusplus
}
#endif

#endif
