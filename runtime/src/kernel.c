#define _DEFAULT_SOURCE

#include "kernel.h"

#include <math.h>
#include <string.h>

#if !defined(__APPLE__)
/* lgamma writes the global `signgam`, so threads would race on it. */
static double reentrant_lgamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}
#define lgamma(x) reentrant_lgamma(x)
#endif

#define DEFINE_UNARY(name)                                                                         \
    static double unary_##name(double x, double ignored) {                                         \
        (void)ignored;                                                                             \
        return name(x);                                                                            \
    }
#define DEFINE_NOTHING(name)
RL_LIBM_FUNCTIONS(DEFINE_UNARY, DEFINE_NOTHING)

#define UNARY_ENTRY(name) unary_##name,
#define BINARY_ENTRY(name) name,
const rl_libm_function rl_libm[RL_LIBM_COUNT] = {RL_LIBM_FUNCTIONS(UNARY_ENTRY, BINARY_ENTRY)};

int32_t rl_concatenate(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                       void *scratch, const rl_libm_function *libm) {
    (void)scratch;
    (void)libm;
    char *target = (char *)buffers[0] + begin * sizes[1];
    for (int64_t row = begin; row < end; row++) {
        for (int64_t input = 0; input < sizes[0]; input++) {
            int64_t bytes = sizes[2 + input];
            memcpy(target, (const char *)buffers[1 + input] + row * bytes, (size_t)bytes);
            target += bytes;
        }
    }
    return RL_KERNEL_OK;
}
