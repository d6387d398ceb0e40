// The native base of Model and BoundMethod, which makes the usual call without running Python.
#pragma once

#include "arrays.h"

namespace rushlight {

void bind_caller(nb::module_ &module);

} // namespace rushlight
