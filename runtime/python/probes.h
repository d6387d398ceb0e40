// Loops that do nothing but arithmetic or nothing but reading, to find the machine's limits.
#pragma once

#include "arrays.h"

namespace rushlight {

void bind_probes(nb::module_ &module);

} // namespace rushlight
