/* Custom operators: binding them at load, and calling them. */
#include <inttypes.h>

#include "error.h"
#include "interpreter.h"

_Static_assert((int)RL_ARGUMENT_TENSOR == (int)RL_STORED_TENSOR &&
                   (int)RL_ARGUMENT_LIST == (int)RL_STORED_LIST,
               "the header numbers the kinds of argument as files do");

typedef struct {
    rl_operator_call visible; /* first, so that its address is that of the whole */
    rl_context *context;
    const rl_host_result *results;
} running_call;

/* One name has an entry for each number of inputs that it is called with. */
static bool named_earlier(const rl_program *program, uint32_t index) {
    for (uint32_t i = 0; i < index; i++) {
        if (program->operators[i].kind == RL_OPERATOR_HOST &&
            strcmp(program->operators[i].name, program->operators[index].name) == 0)
            return true;
    }
    return false;
}

rl_status rl_bind_operators(rl_program *program, const rl_load_options *options, rl_error *error) {
    rl_status status = RL_OK;
    for (uint32_t i = 0; i < program->operator_count; i++) {
        rl_operator *operator = &program->operators[i];
        if (operator->kind != RL_OPERATOR_HOST)
            continue;
        for (size_t j = 0; j < options->operator_count; j++) {
            if (strcmp(options->operators[j].name, operator->name) == 0) {
                operator->host = options->operators[j].function;
                operator->host_user = options->operators[j].user;
            }
        }
        if (operator->host)
            continue;
        if (status == RL_OK)
            status = rl_fail(error, RL_ERROR_INPUT,
                             "the model calls custom operators that are not in `operators`: %s",
                             operator->name);
        else if (!named_earlier(program, i))
            rl_append(error, ", %s", operator->name);
    }
    if (status != RL_OK)
        rl_append(error, ".");
    return status;
}

static void gather_arguments(rl_context *context, const rl_host_call *call) {
    int64_t *dimensions = context->host_dimensions;
    for (uint32_t i = 0; i < call->argument_count; i++) {
        const rl_host_argument *stored = &call->arguments[i];
        rl_argument *argument = &context->host_arguments[i];
        *argument = (rl_argument){.kind = stored->kind, .mutated = stored->mutated};
        switch (argument->kind) {
        case RL_ARGUMENT_NONE:
            break;
        case RL_ARGUMENT_BOOLEAN:
        case RL_ARGUMENT_INTEGER:
            argument->integer = context->scalars[stored->source];
            break;
        case RL_ARGUMENT_FLOAT:
            memcpy(&argument->real, &context->scalars[stored->source], sizeof(double));
            break;
        case RL_ARGUMENT_STRING:
            argument->string = stored->text;
            break;
        case RL_ARGUMENT_LIST:
            argument->integer = stored->source;
            break;
        case RL_ARGUMENT_TENSOR:
            argument->tensor = (rl_tensor){context->buffers[stored->source], stored->dtype,
                                           stored->dimensions.count, dimensions};
            for (uint32_t axis = 0; axis < stored->dimensions.count; axis++)
                *dimensions++ = context->scalars[stored->dimensions.items[axis]];
            break;
        }
    }
}

rl_status rl_call_host(rl_context *context, const rl_operator *operator, const rl_host_call *call,
                       rl_error *error) {
    gather_arguments(context, call);
    memset(context->host_results_made, 0, call->result_count * sizeof(bool));
    running_call running = {
        {operator->name, context->host_arguments, call->argument_count, call->result_count},
        context,
        call->results};
    rl_error reason;
    reason.message[0] = '\0';
    rl_status status = operator->host(operator->host_user, &running.visible, &reason);
    if (status != RL_OK)
        return rl_fail(error, status, "%s failed%s%s", operator->name,
                       reason.message[0] ? ": " : ".", reason.message);
    for (uint32_t i = 0; i < call->result_count; i++) {
        if (!context->host_results_made[i])
            return rl_fail(error, RL_ERROR_RUN, "%s did not make its result %" PRIu32 ".",
                           operator->name, i);
    }
    return RL_OK;
}

rl_dtype rl_operator_result_dtype(const rl_operator_call *call, size_t index) {
    return index < call->result_count ? ((const running_call *)call)->results[index].dtype
                                      : RL_UINT8;
}

rl_status rl_operator_result(rl_operator_call *call, size_t index, rl_tensor *result,
                             rl_error *error) {
    if (index >= call->result_count)
        return rl_fail(error, RL_ERROR_RUN, "there is no result %zu, since it has only %zu.", index,
                       call->result_count);
    rl_context *context = ((running_call *)call)->context;
    const rl_host_result *expected = &((running_call *)call)->results[index];
    if (result->dtype != expected->dtype || result->rank != expected->dimensions.count)
        return rl_fail(error, RL_ERROR_RUN,
                       "result %zu is %s of rank %" PRIu32 ", but must be %s of rank %" PRIu32
                       ", as its fake implementation says.",
                       index, rl_dtype_name(result->dtype), result->rank,
                       rl_dtype_name(expected->dtype), expected->dimensions.count);
    size_t bytes = rl_tensor_bytes(result);
    if (bytes == SIZE_MAX)
        return rl_fail(error, RL_ERROR_RUN, "result %zu has an impossible shape.", index);
    rl_arena *arena = &context->arenas[expected->arena];
    RL_TRY(rl_context_reserve(context, arena, (int64_t)bytes, error));
    result->data = context->buffers[expected->buffer] = arena->data;
    for (uint32_t axis = 0; axis < result->rank; axis++)
        context->scalars[expected->dimensions.items[axis]] = result->shape[axis];
    context->host_results_made[index] = true;
    return RL_OK;
}
