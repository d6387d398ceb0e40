#include "checksum.h"

#ifdef RL_FUZZING

/* A fuzzer cannot forge checksums, and would never get past them. */
bool rl_checksum_matches(rl_bytes bytes, uint32_t expected) {
    (void)bytes;
    (void)expected;
    return true;
}

#else

#include <pthread.h>

enum { SLICES = 16 };

/* tables[n][b] is the remainder of the byte b followed by n zero bytes. */
static uint32_t tables[SLICES][256];

static void build_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320u : 0);
        tables[0][byte] = remainder;
    }
    for (int slice = 1; slice < SLICES; slice++) {
        for (int byte = 0; byte < 256; byte++) {
            uint32_t shorter = tables[slice - 1][byte];
            tables[slice][byte] = shorter >> 8 ^ tables[0][shorter & 0xff];
        }
    }
}

bool rl_checksum_matches(rl_bytes bytes, uint32_t expected) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_tables);
    uint32_t remainder = UINT32_MAX;
    size_t done = 0;
    for (; bytes.size - done >= SLICES; done += SLICES) {
        const uint8_t *block = bytes.data + done;
        uint32_t next = 0;
#pragma GCC unroll 16
        for (int i = SLICES - 1; i >= 0; i--)
            next ^= tables[SLICES - 1 - i][block[i] ^ (i < 4 ? remainder >> 8 * i & 0xff : 0)];
        remainder = next;
    }
    for (; done < bytes.size; done++)
        remainder = remainder >> 8 ^ tables[0][(remainder ^ bytes.data[done]) & 0xff];
    return ~remainder == expected;
}

#endif
