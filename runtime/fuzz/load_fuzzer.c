/* A libFuzzer target for the container reader, the program reader and the verifier.
 *
 * Build it with the runtime's sources and RL_FUZZING, under which every checksum matches. It loads,
 * describes and clones each input, and never calls it. */
#define _POSIX_C_SOURCE 200809L

#include <stdlib.h>
#include <string.h>

#include "model.h"

static rl_status never_called(void *user, rl_operator_call *call, rl_error *error) {
    (void)user;
    (void)call;
    (void)error;
    abort();
}

/* Reads all that a caller may read, so that the sanitizers see any bad pointer. */
static size_t touch(const rl_model *model) {
    size_t sum = strlen(rl_target(model));
    for (uint32_t m = 0; m < rl_method_count(model); m++) {
        const rl_method_info *method = rl_describe_method(model, m);
        sum += strlen(method->name) + strlen(method->signature);
        for (size_t i = 0; i < method->input_count; i++)
            sum += strlen(method->inputs[i].name);
        for (size_t i = 0; i < method->output_count; i++)
            sum += strlen(method->outputs[i].name);
        for (uint32_t i = 0; i < model->module->program.methods[m].instruction_count; i++)
            sum += strlen(rl_debug_site(model->module->debug, m, i));
    }
    for (size_t i = 0; i < rl_state_count(model); i++) {
        const rl_state_info *state = rl_describe_state(model, i);
        size_t bytes = rl_tensor_bytes(&state->initial);
        sum +=
            strlen(state->name) + (bytes ? ((const uint8_t *)state->initial.data)[bytes - 1] : 0);
    }
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Aligned and of the exact size, so that it is read in place and an overrun is caught. */
    void *file;
    if (posix_memalign(&file, 64, size) != 0)
        return 0;
    memcpy(file, data, size);
    rl_custom_operator scale = {"test::scale", never_called, NULL};
    rl_load_options options = {.verify = size % 3, .operators = &scale, .operator_count = 1};
    /* A program's own file also serves as weights that the caller names. */
    if (size % 4 >= 2) {
        options.weights_data = file;
        options.weights_size = size;
    }
    rl_model *model, *clone;
    rl_error error;
    if (rl_load_memory(file, size, &options, &model, &error) == RL_OK) {
        volatile size_t sum = touch(model);
        (void)sum;
        if (rl_clone(model, &clone, &error) == RL_OK) {
            rl_reset(clone, &error);
            rl_free(clone);
        }
        rl_free(model);
    } else if (error.status == RL_OK || error.message[0] == '\0') {
        abort();
    }
    free(file);
    return 0;
}
