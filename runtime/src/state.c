/* Taking turns at a model's state, and copying it out and in. */
#include <inttypes.h>

#include "error.h"
#include "integrity.h"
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

static rl_status initialise(rl_model *model, const rl_call_options *options, rl_error *error) {
    rl_module *module = model->module;
    rl_stamp before;
    RL_TRY(rl_check_before_use(module, NULL, options, &before, error));
    for (uint32_t i = 0; i < module->program.state_count; i++) {
        const rl_state_info *info = &module->states[i];
        const rl_state *state = &module->program.states[i];
        if (info->resizable)
            RL_TRY(rl_storage_copy_in(&model->states[i], &module->region.allocator, state->axis,
                                      state->starts_none ? NULL : &info->initial, error));
        else if (!info->grows)
            memcpy(model->states[i].data, info->initial.data, model->states[i].row_bytes);
    }
    RL_TRY(rl_check_after_use(module, NULL, options, &before, error));
    model->initialised = true;
    return RL_OK;
}

rl_status rl_begin_turn(rl_model *model, const rl_call_options *options, rl_error *error) {
    RL_TRY(lock(model, options, error));
    rl_status status = model->initialised ? RL_OK : initialise(model, options, error);
    if (status != RL_OK)
        rl_end_turn(model);
    return status;
}

void rl_end_turn(rl_model *model) {
    atomic_store_explicit(&model->holder, 0, memory_order_relaxed);
    /* This wakes every waiter, and those that lose the race mark the turn as awaited again. */
    if (atomic_exchange(&model->turn, 0) & AWAITED)
        rl_wake(&model->turn);
}

static rl_status check_index(const rl_model *model, size_t state, rl_error *error) {
    if (state >= rl_state_count(model))
        return rl_fail(error, RL_ERROR_INPUT, "there is no state %zu: the model has %zu.", state,
                       rl_state_count(model));
    return RL_OK;
}

static rl_status get_resizable(rl_model *model, size_t state, rl_tensor *copy, rl_error *error) {
    const rl_module *module = model->module;
    const rl_storage *storage = &model->states[state];
    if (storage->shape.rank == RL_NO_RANK)
        return RL_OK;
    *copy = (rl_tensor){NULL, module->states[state].initial.dtype, (uint32_t)storage->shape.rank,
                        storage->shape.sizes};
    RL_TRY(rl_allocate_output(&module->region.allocator, copy, error));
    rl_storage_copy_out(storage, module->program.states[state].axis, copy);
    return RL_OK;
}

static rl_status get_rows(rl_model *model, size_t state, rl_tensor *copy, rl_error *error) {
    const rl_state_info *info = &model->module->states[state];
    const rl_storage *storage = &model->states[state];
    int64_t shape[RL_MAX_RANK];
    for (uint32_t axis = 0; axis < info->initial.rank; axis++)
        shape[axis] = info->grows && axis == 0 ? storage->length : info->initial.shape[axis];
    *copy = (rl_tensor){NULL, info->initial.dtype, info->initial.rank, shape};
    rl_status status = rl_allocate_output(&model->module->region.allocator, copy, error);
    if (status == RL_OK && storage->data)
        memcpy(copy->data, storage->data, rl_tensor_bytes(copy));
    return status;
}

rl_status rl_get_state(rl_model *model, size_t state, rl_tensor *copy, rl_error *error) {
    *copy = (rl_tensor){0};
    RL_TRY(check_index(model, state, error));
    RL_TRY(rl_begin_turn(model, NULL, error));
    rl_status status = model->module->states[state].resizable
                           ? get_resizable(model, state, copy, error)
                           : get_rows(model, state, copy, error);
    rl_end_turn(model);
    return status;
}

static rl_status check_value(const rl_state_info *info, const rl_tensor *value, rl_error *error) {
    const rl_tensor *initial = &info->initial;
    if (!value)
        return info->resizable ? RL_OK
                               : rl_fail(error, RL_ERROR_INPUT, "%s cannot be None.", info->name);
    if (value->dtype != initial->dtype)
        return rl_fail(error, RL_ERROR_INPUT, "the value for %s is %s, but must be %s.", info->name,
                       rl_dtype_name(value->dtype), rl_dtype_name(initial->dtype));
    bool fits = info->resizable ? value->rank <= RL_MAX_RANK : value->rank == initial->rank;
    fits = fits && rl_tensor_bytes(value) != SIZE_MAX;
    for (uint32_t axis = info->grows; fits && !info->resizable && axis < initial->rank; axis++)
        fits = value->shape[axis] == initial->shape[axis];
    if (!fits)
        return rl_fail(error, RL_ERROR_SHAPE, "the value for %s does not have that state's shape.",
                       info->name);
    if (!value->data && rl_tensor_bytes(value))
        return rl_fail(error, RL_ERROR_INPUT, "the data for %s is NULL.", info->name);
    return RL_OK;
}

rl_status rl_set_state(rl_model *model, size_t state, const rl_tensor *value, rl_error *error) {
    RL_TRY(check_index(model, state, error));
    const rl_state_info *info = &model->module->states[state];
    RL_TRY(check_value(info, value, error));
    RL_TRY(rl_begin_turn(model, NULL, error));
    rl_storage *storage = &model->states[state];
    const rl_allocator *allocator = &model->module->region.allocator;
    uint32_t axis = model->module->program.states[state].axis;
    rl_status status = info->resizable
                           ? rl_storage_copy_in(storage, allocator, axis, value, error)
                           : rl_storage_assign(storage, allocator, value->data,
                                               info->grows ? value->shape[0] : 1, error);
    rl_end_turn(model);
    return status;
}

rl_status rl_state_length(rl_model *model, size_t state, int64_t *length, rl_error *error) {
    RL_TRY(check_index(model, state, error));
    const rl_state_info *info = &model->module->states[state];
    if (!info->grows)
        return rl_fail(error, RL_ERROR_INPUT, "the state %s does not grow.", info->name);
    RL_TRY(lock(model, NULL, error));
    *length = model->states[state].length;
    rl_end_turn(model);
    return RL_OK;
}

rl_status rl_cut_state(rl_model *model, int64_t length, rl_error *error) {
    if (length < 0)
        return rl_fail(error, RL_ERROR_INPUT,
                       "state cannot be cut to the negative length %" PRId64 ".", length);
    RL_TRY(lock(model, NULL, error));
    for (uint32_t i = 0; i < model->module->program.state_count; i++) {
        if (model->module->states[i].grows && model->states[i].length > length)
            model->states[i].length = length;
    }
    rl_end_turn(model);
    return RL_OK;
}

rl_status rl_reset(rl_model *model, rl_error *error) {
    RL_TRY(lock(model, NULL, error));
    model->initialised = false;
    for (uint32_t i = 0; i < model->module->program.state_count; i++) {
        if (model->module->states[i].grows || model->module->states[i].resizable) {
            void *data = model->states[i].data;
            model->states[i] = rl_storage_for(&model->module->states[i]);
            rl_release(data);
        }
    }
    rl_end_turn(model);
    return RL_OK;
}
