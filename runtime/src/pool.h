/* The one thread pool of the process. */
#ifndef RL_POOL_H
#define RL_POOL_H

#include "kernel.h"
#include "rushlight.h"

typedef struct {
    rl_kernel kernel;
    void *const *buffers;
    const int64_t *sizes;
    int64_t begin, end; /* the tiles to run, of which there is at least one */
    int64_t grain;      /* at least 1 */
    uint8_t *scratch;   /* `scratch_stride` bytes for each thread */
    size_t scratch_stride;
} rl_job;

/* Takes the pool for the calling thread, unless another call has it. While it is taken, workers
 * spin between jobs and do not sleep. */
bool rl_pool_take(void);
void rl_pool_give_back(void);

/* Runs all tiles on up to `threads` threads, among them the caller, who has taken the pool.
 * Returns the status of the first tile that failed, whose details are then at `job->scratch`. */
int32_t rl_pool_run(const rl_job *job, uint32_t threads);

#endif
