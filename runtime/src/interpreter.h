/* Runs the verified instructions of one method. */
#ifndef RL_INTERPRETER_H
#define RL_INTERPRETER_H

#include "context.h"
#include "profile.h"
#include "storage.h"

typedef struct {
    rl_context *context;
    const rl_tensor *inputs;
    rl_tensor *outputs; /* each one's data is NULL until it is made */
    rl_storage *states;
    const rl_call_options *options;
    const rl_profiler *profiler;
    rl_error *error;

    /* The interpreter's own, which start as zero: */
    bool has_pool;
    uint64_t host_float_mode;
    unsigned effort;   /* since the clock was last read */
    int64_t last_poll; /* for an interrupt */
} rl_frame;

rl_status rl_interpret(rl_frame *frame);

/* Runs a custom operator, on the calling thread. */
rl_status rl_call_host(rl_context *context, const rl_operator *operator, const rl_host_call * call,
                       rl_error *error);

#endif
