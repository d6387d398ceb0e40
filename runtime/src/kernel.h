/* The interface of generated kernels, and the functions that the runtime gives them. */
#ifndef RL_KERNEL_H
#define RL_KERNEL_H

#include <stdint.h>

#include "tables.h"

typedef double (*rl_libm_function)(double, double);
typedef int32_t (*rl_kernel)(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                             void *scratch, const rl_libm_function *libm);

extern const rl_libm_function rl_libm[RL_LIBM_COUNT];

/* A kernel whose tiles are rows. buffers: the result, then each input. sizes: the number of
 * inputs, the bytes in a row of the result, then the bytes in a row of each input. */
int32_t rl_concatenate(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                       void *scratch, const rl_libm_function *libm);

#endif
