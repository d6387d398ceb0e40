// Custom operators that are written in Python.
#pragma once

#include "rushlight.h"

namespace rushlight {

// An rl_operator_function whose `user` is a rushlight.runtime.operators.Adapter.
rl_status run_python_operator(void *adapter, rl_operator_call *call, rl_error *error);

} // namespace rushlight
