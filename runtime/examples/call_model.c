/* Calls a model that takes one float32 vector and returns one float32 tensor:
 *
 *     rushlight-example model.rush 1.5 2 -3 */
#include <stdio.h>
#include <stdlib.h>

#include <rushlight.h>

enum { MAX_VALUES = 256 };

int main(int argc, char **argv) {
    if (argc < 2 || argc - 2 > MAX_VALUES) {
        fprintf(stderr, "usage: rushlight-example MODEL.rush NUMBER...\n");
        return 2;
    }
    float values[MAX_VALUES];
    int64_t shape[] = {argc - 2};
    for (int i = 2; i < argc; i++)
        values[i - 2] = strtof(argv[i], NULL);
    rl_tensor input = {values, RL_FLOAT32, 1, shape}, output;

    rl_model *model;
    rl_error error;
    size_t forward;
    if (rl_load(argv[1], NULL, &model, &error) != RL_OK ||
        rl_find_method(model, "forward", &forward, &error) != RL_OK ||
        rl_call(model, forward, &input, 1, &output, 1, NULL, &error) != RL_OK) {
        fprintf(stderr, "%s\n", error.message);
        rl_free(model);
        return 1;
    }
    size_t count = output.dtype == RL_FLOAT32 ? rl_tensor_bytes(&output) / sizeof(float) : 0;
    for (size_t i = 0; i < count; i++)
        printf("%g\n", ((const float *)output.data)[i]);
    rl_free_output(output.data);
    rl_free(model);
    return 0;
}
