#include "operators.h"

#include <cstring>
#include <vector>

#include "gil.h"
#include "handle.h"

namespace rushlight {
namespace {

// Tensors are copied, so that the operator may keep them after the arena has moved on.
struct Arguments {
    nb::list values;
    nb::list mutated; // (array, the name of its type) for each of `targets`
    std::vector<rl_tensor> targets;

    explicit Arguments(const rl_operator_call &call) {
        for (const rl_argument *next = call.arguments;
             next != call.arguments + call.argument_count;)
            values.append(take(next));
    }

    nb::object take(const rl_argument *&next) {
        const rl_argument &argument = *next++;
        switch (argument.kind) {
        case RL_ARGUMENT_NONE:
            break;
        case RL_ARGUMENT_BOOLEAN:
            return nb::bool_(argument.integer != 0);
        case RL_ARGUMENT_INTEGER:
            return nb::int_(argument.integer);
        case RL_ARGUMENT_FLOAT:
            return nb::float_(argument.real);
        case RL_ARGUMENT_STRING:
            return nb::str(argument.string);
        case RL_ARGUMENT_TENSOR: {
            nb::object array = copy_to_array(argument.tensor);
            if (argument.mutated) {
                mutated.append(nb::make_tuple(array, rl_dtype_name(argument.tensor.dtype)));
                targets.push_back(argument.tensor);
            }
            return array;
        }
        case RL_ARGUMENT_LIST: {
            nb::list items;
            for (int64_t i = 0; i < argument.integer; i++)
                items.append(take(next));
            return std::move(items);
        }
        }
        return nb::none();
    }
};

rl_tensor view_stored(nb::handle array, rl_dtype dtype) {
    rl_tensor tensor;
    if (!view_array(array.ptr(), dtype, {false, true}, &tensor))
        throw nb::type_error("an operator's adapter returned an array of another type");
    return tensor;
}

rl_status run(nb::handle adapter, rl_operator_call *call, rl_error *error) {
    Arguments arguments(*call);
    nb::list result_types;
    for (size_t i = 0; i < call->result_count; i++)
        result_types.append(rl_dtype_name(rl_operator_result_dtype(call, i)));
    nb::object arrays = nb::steal(hang_at_shutdown([&] {
        return PyObject_CallFunctionObjArgs(adapter.ptr(), arguments.values.ptr(),
                                            arguments.mutated.ptr(), result_types.ptr(), nullptr);
    }));
    if (!arrays)
        return RL_ERROR_RUN;

    size_t next = 0;
    for (const rl_tensor &target : arguments.targets) {
        nb::object array = arrays[next++];
        rl_tensor written = view_stored(array, target.dtype);
        if (rl_tensor_bytes(&written) != rl_tensor_bytes(&target)) {
            std::strcpy(error->message, "it resized an argument.");
            return RL_ERROR_RUN;
        }
        std::memcpy(target.data, written.data, rl_tensor_bytes(&target));
    }
    for (size_t i = 0; i < call->result_count; i++) {
        nb::object array = arrays[next++];
        rl_tensor returned = view_stored(array, rl_operator_result_dtype(call, i));
        rl_tensor result = returned;
        if (rl_status status = rl_operator_result(call, i, &result, error))
            return status;
        std::memcpy(result.data, returned.data, rl_tensor_bytes(&result));
    }
    return RL_OK;
}

} // namespace

rl_status run_python_operator(void *adapter, rl_operator_call *call, rl_error *error) {
    return with_gil([&] {
        try {
            return run(static_cast<PyObject *>(adapter), call, error);
        } catch (const std::exception &) {
            set_python_error();
            return RL_ERROR_RUN;
        }
    });
}

} // namespace rushlight
