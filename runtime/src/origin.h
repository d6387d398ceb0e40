/* Which files a model came from. This is for Rushlight's own tools, and is not installed. */
#ifndef RL_ORIGIN_H
#define RL_ORIGIN_H

#include "rushlight.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Bytes that differ between two models whose programs, attachments or weights differ. */
const void *rl_fingerprint(const rl_model *model, size_t *size);
/* As rl_file_bytes, with the reason for a failure. */
rl_status rl_unchanged_bytes(const rl_model *model, const void **data, size_t *size,
                             rl_error *error);

#ifdef __cplusplus
}
#endif

#endif
