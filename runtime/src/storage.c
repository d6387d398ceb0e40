#include "storage.h"

#include "error.h"

rl_storage rl_storage_for(const rl_state_info *state) {
    rl_tensor row = state->initial;
    if (state->grows) {
        row.rank--;
        row.shape++;
    }
    return (rl_storage){.row_bytes = rl_tensor_bytes(&row)};
}

size_t rl_storage_bytes(const rl_storage *storage, int64_t rows) {
    int64_t bytes;
    bool overflows = __builtin_mul_overflow(rows, storage->row_bytes, &bytes);
    return rows < 0 || overflows ? SIZE_MAX : (size_t)bytes;
}

rl_status rl_storage_reserve(rl_storage *storage, const rl_allocator *allocator, size_t bytes,
                             size_t kept, rl_error *error) {
    bool fits = storage->data && bytes <= storage->capacity;
    bool oversized = storage->capacity >= RL_MIN_TRIMMED_BYTES && bytes < storage->capacity / 2;
    storage->oversized = oversized ? storage->oversized % RL_CALLS_BEFORE_TRIM + 1 : 0;
    if (fits && storage->oversized < RL_CALLS_BEFORE_TRIM)
        return RL_OK;
    /* Growing by half copies each row about twice in all, however many calls append. */
    size_t capacity = fits ? bytes + bytes / 2 : storage->capacity + storage->capacity / 2;
    uint8_t *data = capacity > bytes ? rl_allocate(allocator, capacity) : NULL,
            *old = storage->data;
    if (!data && !(data = rl_allocate(allocator, capacity = bytes)))
        return fits ? RL_OK : rl_fail_memory(error, bytes);
    if (kept)
        memcpy(data, old, kept);
    storage->data = data;
    storage->capacity = capacity;
    rl_release(old);
    return RL_OK;
}

rl_status rl_storage_assign(rl_storage *storage, const rl_allocator *allocator, const void *data,
                            int64_t rows, rl_error *error) {
    size_t bytes = rl_storage_bytes(storage, rows);
    RL_TRY(rl_storage_reserve(storage, allocator, bytes, 0, error));
    if (bytes)
        memcpy(storage->data, data, bytes);
    storage->length = rows;
    return RL_OK;
}
