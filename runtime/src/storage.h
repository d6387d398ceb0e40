/* The memory of one state tensor. One that grows does so along axis 0, a row at a time. The
 * rows of a resizable one are its elements. */
#ifndef RL_STORAGE_H
#define RL_STORAGE_H

#include "module.h"

typedef struct {
    int64_t rank; /* RL_NO_RANK for None */
    int64_t sizes[RL_MAX_RANK];
} rl_shape;

typedef struct {
    uint8_t *data;
    size_t capacity;  /* bytes */
    size_t row_bytes; /* a state that does not grow is one row */
    int64_t length;   /* rows */
    int64_t pending;  /* the length if the running call returns */
    int oversized;    /* reservations in a row that needed less than half of the capacity */
    bool reshaped;    /* whether it has `next_shape` if the running call returns */
    rl_shape shape, next_shape; /* of a resizable state */
} rl_storage;

/* Storage that holds no row. */
rl_storage rl_storage_for(const rl_state_info *state);
/* The bytes in `rows` rows, or SIZE_MAX if that is negative or overflows. */
size_t rl_storage_bytes(const rl_storage *storage, int64_t rows);
/* Makes room for `bytes`, and keeps the first `kept` bytes. A failure changes nothing. */
rl_status rl_storage_reserve(rl_storage *storage, const rl_allocator *allocator, size_t bytes,
                             size_t kept, rl_error *error);
/* Replaces what it holds by `rows` rows from `data`. A failure changes nothing. */
rl_status rl_storage_assign(rl_storage *storage, const rl_allocator *allocator, const void *data,
                            int64_t rows, rl_error *error);
/* Gives it the length and the shape that the call which has just returned left pending. */
void rl_storage_commit(rl_storage *storage);

/* Replaces a resizable state by `value`, or by None for NULL. `axis` is to come first in memory.
 * A failure changes nothing. */
rl_status rl_storage_copy_in(rl_storage *storage, const rl_allocator *allocator, uint32_t axis,
                             const rl_tensor *value, rl_error *error);
/* Fills `copy`, which has the shape of the resizable state, in the usual order. */
void rl_storage_copy_out(const rl_storage *storage, uint32_t axis, const rl_tensor *copy);

#endif
