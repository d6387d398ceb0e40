/* NumPy's .npy files. They have no bfloat16, so that type crosses as float32. */
#ifndef NPY_H
#define NPY_H

#include <rushlight.h>

typedef struct {
    rl_tensor tensor; /* its data comes from malloc, and is the caller's to free */
    int64_t shape[RL_MAX_RANK];
} npy_array;

/* These return what went wrong, or NULL. */

/* Reads a file in either byte order and either memory order. If `wanted` is bfloat16, float32 is
 * rounded to it; no other type is converted. */
const char *npy_read(const char *path, rl_dtype wanted, npy_array *array);
const char *npy_write(const char *path, const rl_tensor *tensor);

#endif
