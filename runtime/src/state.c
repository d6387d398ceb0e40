/* Taking turns at a model's state, and copying it out and in. */
#include "error.h"
#include "model.h"

/* `turn` is 0 when free. Otherwise it holds these flags and the holder's fork generation, so that
 * a child can take over from a thread that the fork left behind, which a mutex would not allow. */
enum { HELD = 1, AWAITED = 2, GENERATION_SHIFT = 2, POLL_MILLISECONDS = 50 };

static rl_status lock(rl_model *model, const rl_call_options *options, rl_error *error) {
    const unsigned held = rl_fork_generation() << GENERATION_SHIFT | HELD;
    const bool polls = options && options->interrupted;
    for (unsigned seen = 0;;) {
        if ((seen & ~(unsigned)AWAITED) != held) {
            if (atomic_compare_exchange_strong(&model->turn, &seen, held))
                break;
        } else if (atomic_load_explicit(&model->holder, memory_order_relaxed) == rl_thread_id()) {
            return rl_fail(error, RL_ERROR_RUN,
                           "a model with state cannot be used from inside one of its own calls.");
        } else if (atomic_compare_exchange_strong(&model->turn, &seen, held | AWAITED)) {
            rl_wait(&model->turn, held | AWAITED, polls ? POLL_MILLISECONDS : 0);
            if (polls && options->interrupted(options->user))
                return rl_fail(error, RL_ERROR_INTERRUPTED, "the call was interrupted.");
            seen = 0;
        }
    }
    atomic_store_explicit(&model->holder, rl_thread_id(), memory_order_relaxed);
    return RL_OK;
}

rl_status rl_begin_turn(rl_model *model, const rl_call_options *options, rl_error *error) {
    RL_TRY(lock(model, options, error));
    for (uint32_t i = 0; !model->initialised && i < model->module->program.state_count; i++) {
        const rl_tensor *initial = &model->module->states[i].initial;
        memcpy(model->states[i], initial->data, rl_tensor_bytes(initial));
    }
    model->initialised = true;
    return RL_OK;
}

void rl_end_turn(rl_model *model) {
    atomic_store_explicit(&model->holder, 0, memory_order_relaxed);
    /* This wakes every waiter, and those that lose the race mark the turn as awaited again. */
    if (atomic_exchange(&model->turn, 0) & AWAITED)
        rl_wake(&model->turn);
}

static rl_status begin_copy(rl_model *model, size_t state, size_t bytes, rl_error *error) {
    const rl_state_info *info = rl_describe_state(model, state);
    if (!info)
        return rl_fail(error, RL_ERROR_INPUT, "there is no state %zu: the model has %zu.", state,
                       rl_state_count(model));
    if (bytes != rl_tensor_bytes(&info->initial))
        return rl_fail(error, RL_ERROR_SHAPE, "%zu bytes were given for %s, but it has %zu.", bytes,
                       info->name, rl_tensor_bytes(&info->initial));
    return rl_begin_turn(model, NULL, error);
}

rl_status rl_get_state(rl_model *model, size_t state, void *data, size_t bytes, rl_error *error) {
    RL_TRY(begin_copy(model, state, bytes, error));
    if (bytes)
        memcpy(data, model->states[state], bytes);
    rl_end_turn(model);
    return RL_OK;
}

rl_status rl_set_state(rl_model *model, size_t state, const void *data, size_t bytes,
                       rl_error *error) {
    RL_TRY(begin_copy(model, state, bytes, error));
    if (bytes)
        memcpy(model->states[state], data, bytes);
    rl_end_turn(model);
    return RL_OK;
}

rl_status rl_reset(rl_model *model, rl_error *error) {
    RL_TRY(lock(model, NULL, error));
    model->initialised = false;
    rl_end_turn(model);
    return RL_OK;
}
