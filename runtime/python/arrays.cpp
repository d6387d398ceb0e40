#include "arrays.h"

#include <cstring>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes cross without conversion");

namespace rushlight {
namespace {

int numpy_type(rl_dtype dtype) {
    switch (dtype) {
    case RL_BOOL:
        return NPY_BOOL;
    case RL_UINT8:
        return NPY_UINT8;
    case RL_UINT16:
    case RL_BFLOAT16:
        return NPY_UINT16;
    case RL_UINT32:
        return NPY_UINT32;
    case RL_UINT64:
        return NPY_UINT64;
    case RL_INT8:
        return NPY_INT8;
    case RL_INT16:
        return NPY_INT16;
    case RL_INT32:
        return NPY_INT32;
    case RL_INT64:
        return NPY_INT64;
    case RL_FLOAT16:
        return NPY_FLOAT16;
    case RL_FLOAT32:
        return NPY_FLOAT32;
    case RL_FLOAT64:
        return NPY_FLOAT64;
    }
    return NPY_NOTYPE;
}

PyArrayObject *as_array(nb::handle object) {
    return reinterpret_cast<PyArrayObject *>(object.ptr());
}

nb::object checked(PyObject *object) {
    if (!object)
        throw nb::python_error();
    return nb::steal(object);
}

// With NULL `data`, NumPy allocates.
nb::object new_array(int type, uint32_t rank, const int64_t *shape, void *data, int flags) {
    return checked(PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(type), int(rank),
                                        reinterpret_cast<const npy_intp *>(shape), nullptr, data,
                                        flags, nullptr));
}

void set_owner(nb::handle array, nb::object owner) {
    if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0)
        throw nb::python_error();
}

void free_output(PyObject *capsule) {
    rl_free_output(PyCapsule_GetPointer(capsule, nullptr));
}

} // namespace

void import_numpy() {
    if (_import_array() != 0)
        throw nb::python_error();
}

bool view_array(PyObject *object, rl_dtype dtype, Access access, rl_tensor *tensor) {
    if (!PyArray_Check(object) || (dtype == RL_BFLOAT16 && !access.raw_bfloat16))
        return false;
    PyArrayObject *array = as_array(object);
    int given = PyArray_TYPE(array), needed = numpy_type(dtype);
    if (!(access.write ? PyArray_ISCARRAY(array) : PyArray_ISCARRAY_RO(array)) ||
        (given != needed && !(PyTypeNum_ISINTEGER(given) && PyArray_EquivTypenums(given, needed))))
        return false;
    *tensor = {PyArray_DATA(array), dtype, uint32_t(PyArray_NDIM(array)),
               reinterpret_cast<const int64_t *>(PyArray_DIMS(array))};
    return true;
}

nb::object copy_to_array(const rl_tensor &tensor) {
    bool widen = tensor.dtype == RL_BFLOAT16;
    nb::object array = new_array(widen ? NPY_FLOAT32 : numpy_type(tensor.dtype), tensor.rank,
                                 tensor.shape, nullptr, 0);
    void *target = PyArray_DATA(as_array(array));
    size_t bytes = rl_tensor_bytes(&tensor);
    if (widen) {
        for (size_t i = 0; i < bytes / sizeof(uint16_t); i++)
            static_cast<uint32_t *>(target)[i] =
                uint32_t(static_cast<const uint16_t *>(tensor.data)[i]) << 16;
    } else if (bytes) {
        std::memcpy(target, tensor.data, bytes);
    }
    return array;
}

nb::object adopt_output(rl_tensor &output) {
    nb::object owner = checked(PyCapsule_New(output.data, nullptr, free_output));
    rl_tensor tensor = output;
    output.data = nullptr;
    if (tensor.dtype == RL_BFLOAT16)
        return copy_to_array(tensor);
    nb::object array = new_array(numpy_type(tensor.dtype), tensor.rank, tensor.shape, tensor.data,
                                 NPY_ARRAY_CARRAY);
    set_owner(array, std::move(owner));
    return array;
}

nb::object borrow_bytes(const void *data, size_t size, nb::object owner) {
    int64_t length = int64_t(size);
    nb::object array =
        new_array(NPY_UINT8, 1, &length, const_cast<void *>(data), NPY_ARRAY_CARRAY_RO);
    set_owner(array, std::move(owner));
    return array;
}

nb::object only_item(nb::handle array) {
    if (PyArray_SIZE(as_array(array)) != 1)
        throw nb::value_error("a number must cross as a tensor of one element");
    return checked(PyArray_GETITEM(as_array(array), PyArray_BYTES(as_array(array))));
}

} // namespace rushlight
