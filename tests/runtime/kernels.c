/* Kernels for hand-assembled programs. They use no data and call nothing, so that the text section
 * of this file's object is a code image as it stands. */
#include <stdint.h>

typedef double (*libm_function)(double, double);

#define KERNEL(name)                                                                               \
    int32_t name(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,           \
                 void *scratch, const libm_function *libm)

/* out = a + b, in float32. */
KERNEL(add) {
    float *out = buffers[0];
    const float *a = buffers[1], *b = buffers[2];
    for (int64_t i = begin; i < end; i++)
        out[i] = a[i] + b[i];
    return 0;
}

/* out = table[indices], for a table of sizes[0] floats. */
KERNEL(gather) {
    float *out = buffers[0];
    const float *table = buffers[1];
    const int64_t *indices = buffers[2];
    for (int64_t i = begin; i < end; i++) {
        if (indices[i] < 0 || indices[i] >= sizes[0]) {
            ((int64_t *)scratch)[0] = indices[i];
            ((int64_t *)scratch)[1] = sizes[0];
            return 1;
        }
        out[i] = table[indices[i]];
    }
    return 0;
}

/* Writes the int64 sizes[0]. */
KERNEL(store) {
    *(int64_t *)buffers[0] = sizes[0];
    return 0;
}

/* Returns the status sizes[0], with 7 and 9 as its details. */
KERNEL(fail) {
    ((volatile int64_t *)scratch)[0] = 7;
    ((volatile int64_t *)scratch)[1] = 9;
    return (int32_t)sizes[0];
}

/* Fills sizes[0] bytes of scratch for each tile, and gives its address, or 0 if it changed. */
KERNEL(use_scratch) {
    volatile uint8_t *bytes = scratch;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t address = (int64_t)scratch;
        for (int64_t i = 0; i < sizes[0]; i++)
            bytes[i] = (uint8_t)tile;
        for (int64_t i = 0; i < sizes[0]; i++)
            address = bytes[i] == (uint8_t)tile ? address : 0;
        ((int64_t *)buffers[0])[tile] = address;
    }
    return 0;
}

/* Adds the sum of begin..end, modulo 2**64, to a uint64. Any number of tiles takes no time. */
KERNEL(sum_tiles) {
    uint64_t count = (uint64_t)(end - begin), ends = (uint64_t)(begin + end - 1);
    uint64_t sum = count % 2 ? ends / 2 * count : count / 2 * ends;
    __atomic_fetch_add((uint64_t *)buffers[0], sum, __ATOMIC_RELAXED);
    return 0;
}

/* Counts its arrival in an int64, and spins until sizes[0] tiles have arrived. It gives up after
 * some seconds, so it succeeds only if that many threads really run at once. */
KERNEL(meet) {
    int64_t *arrived = buffers[0];
    __atomic_fetch_add(arrived, 1, __ATOMIC_SEQ_CST);
    for (int64_t spins = 0; spins < INT64_C(20000000000); spins++) {
        if (__atomic_load_n(arrived, __ATOMIC_SEQ_CST) >= sizes[0])
            return 0;
    }
    return 99;
}

/* Counts its tiles in an int64. Each takes sizes[0] turns of a loop. */
KERNEL(dawdle) {
    for (int64_t tile = begin; tile < end; tile++) {
        for (volatile int64_t turn = 0; turn < sizes[0]; turn++)
            ;
        __atomic_fetch_add((int64_t *)buffers[0], 1, __ATOMIC_RELAXED);
    }
    return 0;
}
