/* The CRC-32 of zlib and PNG. */
#ifndef RL_CHECKSUM_H
#define RL_CHECKSUM_H

#include "platform.h"

uint32_t rl_checksum(rl_bytes bytes);
/* What a part of `whole` adds to its checksum, which is the exclusive or over all its parts. */
uint32_t rl_checksum_part(rl_bytes whole, size_t begin, size_t end);

static inline bool rl_checksums_agree(uint32_t found, uint32_t expected) {
#ifdef RL_FUZZING
    /* A fuzzer cannot forge checksums, and would never get past them. */
    found = expected;
#endif
    return found == expected;
}

static inline bool rl_checksum_matches(rl_bytes bytes, uint32_t expected) {
    return rl_checksums_agree(rl_checksum(bytes), expected);
}

#endif
