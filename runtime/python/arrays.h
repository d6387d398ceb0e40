// NumPy arrays to and from tensors. NumPy's own C API is used, since a whole call has about a
// microsecond for this. It stays inside arrays.cpp.
#pragma once

#include <nanobind/nanobind.h>

#include "rushlight.h"

namespace nb = nanobind;

namespace rushlight {

void import_numpy();

// What a caller asks of an array that it wants to view.
struct Access {
    bool write = false;
    bool raw_bfloat16 = false; // a uint16 array holds the bits of a bfloat16 tensor
};

// Fills `tensor` if `object` is an aligned, C-contiguous array of `dtype`, in native byte order.
// The shape is the array's own, and is valid only while the GIL is held.
bool view_array(PyObject *object, rl_dtype dtype, Access access, rl_tensor *tensor);

// A new array with the tensor's values. bfloat16 becomes float32, here and in adopt_output.
nb::object copy_to_array(const rl_tensor &tensor);
// An array that takes over the memory of an output, whose `data` becomes NULL.
nb::object adopt_output(rl_tensor &output);
// A read-only array of bytes that keeps `owner` alive.
nb::object borrow_bytes(const void *data, size_t size, nb::object owner);
// The Python number in an array of one element.
nb::object only_item(nb::handle array);

} // namespace rushlight
