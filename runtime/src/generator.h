/* What a model's random numbers depend on. Kernels compute the numbers from a draw's key. */
#ifndef RL_GENERATOR_H
#define RL_GENERATOR_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

/* Atomic, since calls on a model without state overlap. */
typedef struct {
    _Atomic uint64_t seed;
    _Atomic uint64_t draws; /* since it was seeded */
} rl_generator;

/* Stores the seed and the number of this draw, which no other draw gets. */
static inline void rl_next_key(rl_generator *generator, void *key) {
    const uint64_t words[] = {atomic_load(&generator->seed),
                              atomic_fetch_add(&generator->draws, 1)};
    memcpy(key, words, sizeof words);
}

#endif
