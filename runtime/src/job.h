/* Runs a kernel's tiles for a call, in rounds between which the call can be interrupted. */
#ifndef RL_JOB_H
#define RL_JOB_H

#include "frame.h"
#include "kernel.h"

/* The clock is read once this much effort has been spent: at each operator that is worth threads,
 * after 16 small ones, or after 1024 turns of a loop. */
enum { RL_EFFORT_PER_CLOCK_READ = 1024, RL_SMALL_OPERATOR_EFFORT = 64, RL_JUMP_EFFORT = 1 };

/* Pass from the host's code to the runtime's, and back. The host's code may run for long, call
 * another model or fork, so it never holds the pool. */
void rl_enter(rl_frame *frame);
void rl_leave(rl_frame *frame);

/* Asks the host whether to stop, unless it was asked just now. */
rl_status rl_poll_interrupt(rl_frame *frame);

static inline rl_status rl_spend(rl_frame *frame, unsigned effort) {
    return (frame->effort += effort) < RL_EFFORT_PER_CLOCK_READ ? RL_OK : rl_poll_interrupt(frame);
}

/* The kernel's operands are the context's `kernel_buffers` and `kernel_sizes`. */
rl_status rl_run_job(rl_frame *frame, rl_kernel kernel, int64_t tiles, int64_t grain);

#endif
