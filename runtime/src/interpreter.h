/* Runs the verified instructions of one method. */
#ifndef RL_INTERPRETER_H
#define RL_INTERPRETER_H

#include "frame.h"

/* Leaves the new length of each state pending. */
rl_status rl_interpret(rl_frame *frame);

/* Runs a custom operator, on the calling thread. */
rl_status rl_call_host(rl_context *context, const rl_operator *operator, const rl_host_call * call,
                       rl_error *error);

#endif
