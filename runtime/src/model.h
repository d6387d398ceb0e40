/* A model: a shared module, and the state that is its own. */
#ifndef RL_MODEL_H
#define RL_MODEL_H

#include "generator.h"
#include "storage.h"

struct rl_model {
    rl_module *module;
    atomic_uint turn;        /* the lock on the state: see state.c */
    atomic_uintptr_t holder; /* the thread whose turn it is */
    bool initialised;        /* the initial values are copied when first needed, not at load */
    rl_generator generator;
    rl_storage states[];
};

/* Waits until the state is this thread's alone and holds its values. `options` may be NULL. */
rl_status rl_begin_turn(rl_model *model, const rl_call_options *options, rl_error *error);
void rl_end_turn(rl_model *model);

#endif
