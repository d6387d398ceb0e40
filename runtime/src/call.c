/* One call: checks the arguments, takes a turn and a context, and cleans up after a failure. */
#include <inttypes.h>

#include "error.h"
#include "integrity.h"
#include "interpreter.h"
#include "model.h"

static rl_status check_input(const rl_port *port, const rl_tensor *input, rl_error *error) {
    if (input->dtype != port->dtype)
        return rl_fail(error, RL_ERROR_INPUT, "%s is %s, but must be %s.", port->name,
                       rl_dtype_name(input->dtype), rl_dtype_name(port->dtype));
    if (input->rank != port->rank)
        return rl_fail(error, RL_ERROR_SHAPE,
                       "%s has rank %" PRIu32 ", but must have rank %" PRIu32 ".", port->name,
                       input->rank, port->rank);
    size_t bytes = rl_tensor_bytes(input);
    if (bytes == SIZE_MAX)
        return rl_fail(error, RL_ERROR_SHAPE, "%s has a negative or impossibly large shape.",
                       port->name);
    if (bytes && (!input->data || (uintptr_t)input->data & (rl_dtype_size(port->dtype) - 1)))
        return rl_fail(error, RL_ERROR_INPUT,
                       "the data of %s is NULL, or is not aligned to its elements.", port->name);
    return RL_OK;
}

static bool overlap(const rl_tensor *a, const rl_tensor *b) {
    uintptr_t a_start = (uintptr_t)a->data, a_bytes = rl_tensor_bytes(a);
    uintptr_t b_start = (uintptr_t)b->data, b_bytes = rl_tensor_bytes(b);
    return a_bytes && b_bytes && a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

static rl_status check_inputs(const rl_method_info *method, const rl_tensor *inputs,
                              rl_error *error) {
    for (size_t i = 0; i < method->input_count; i++)
        RL_TRY(check_input(&method->inputs[i], &inputs[i], error));
    for (size_t i = 0; i < method->input_count; i++) {
        for (size_t j = 0; method->inputs[i].mutated && j < method->input_count; j++) {
            if (i != j && overlap(&inputs[i], &inputs[j]))
                return rl_fail(error, RL_ERROR_INPUT,
                               "%s overlaps %s, but the model writes to it. Pass a copy.",
                               method->inputs[i].name, method->inputs[j].name);
        }
    }
    return RL_OK;
}

static rl_status run_in_context(rl_module *module, const rl_method *method, rl_frame *frame) {
    RL_TRY(rl_context_take(module, method, &frame->context, frame->error));
    rl_status status = rl_interpret(frame);
    rl_context_give_back(module, frame->context);
    return status;
}

static rl_status run_checked(rl_module *module, rl_method *method, rl_frame *frame) {
    if (rl_is_settled(module, method))
        return run_in_context(module, method, frame);
    rl_stamp before;
    RL_TRY(rl_check_before_use(module, method, frame->options, &before, frame->error));
    RL_TRY(run_in_context(module, method, frame));
    return rl_check_after_use(module, method, frame->options, &before, frame->error);
}

rl_status rl_call_profiled(rl_model *model, size_t index, const rl_tensor *inputs,
                           size_t input_count, rl_tensor *outputs, size_t output_count,
                           const rl_call_options *options, const rl_profiler *profiler,
                           rl_error *error) {
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = (rl_tensor){0};
    const rl_program *program = &model->module->program;
    if (index >= program->method_count)
        return rl_fail(error, RL_ERROR_INPUT, "there is no method %zu: the model has %" PRIu32 ".",
                       index, program->method_count);
    rl_method *method = &program->methods[index];
    if (input_count != method->info.input_count || output_count != method->info.output_count)
        return rl_fail(error, RL_ERROR_INPUT,
                       "%s was given %zu inputs and %zu outputs, but has %zu and %zu.",
                       method->info.name, input_count, output_count, method->info.input_count,
                       method->info.output_count);
    RL_TRY(check_inputs(&method->info, inputs, error));

    if (program->state_count)
        RL_TRY(rl_begin_turn(model, options, error));
    rl_frame frame = {.inputs = inputs,
                      .outputs = outputs,
                      .states = model->states,
                      .generator = &model->generator,
                      .options = options,
                      .profiler = profiler,
                      .error = error};
    rl_status status = run_checked(model->module, method, &frame);
    for (uint32_t i = 0; status == RL_OK && i < program->state_count; i++)
        rl_storage_commit(&model->states[i]);
    if (program->state_count)
        rl_end_turn(model);

    for (size_t i = 0; status != RL_OK && i < output_count; i++) {
        rl_release(outputs[i].data);
        outputs[i] = (rl_tensor){0};
    }
    return status;
}

rl_status rl_call(rl_model *model, size_t method, const rl_tensor *inputs, size_t input_count,
                  rl_tensor *outputs, size_t output_count, const rl_call_options *options,
                  rl_error *error) {
    return rl_call_profiled(model, method, inputs, input_count, outputs, output_count, options,
                            NULL, error);
}

void rl_free_output(void *data) {
    rl_release(data);
}
