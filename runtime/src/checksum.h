/* The CRC-32 of zlib and PNG. */
#ifndef RL_CHECKSUM_H
#define RL_CHECKSUM_H

#include "platform.h"

bool rl_checksum_matches(rl_bytes bytes, uint32_t expected);

#endif
