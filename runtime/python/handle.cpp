#include "handle.h"

#include <cstring>
#include <memory>
#include <vector>

#include "../src/origin.h"
#include "gil.h"
#include "operators.h"

namespace rushlight {
namespace {

const char *error_class(rl_status status) {
    switch (status) {
    case RL_ERROR_FORMAT:
        return "FormatError";
    case RL_ERROR_INPUT:
        return "InputError";
    case RL_ERROR_SHAPE:
        return "ShapeError";
    default:
        return "RunError";
    }
}

// Paths need not be UTF-8, and a long message may have been cut inside a character.
nb::object decode(const char *text) {
    return nb::steal(PyUnicode_DecodeUTF8(text, Py_ssize_t(std::strlen(text)), "replace"));
}

// A path as bytes, the contents of a file as a memoryview, or None.
struct Source {
    const char *path = nullptr;
    const void *data = nullptr;
    size_t size = 0;

    explicit Source(nb::handle object) {
        if (PyMemoryView_Check(object.ptr())) {
            data = PyMemoryView_GET_BUFFER(object.ptr())->buf;
            size = size_t(PyMemoryView_GET_BUFFER(object.ptr())->len);
        } else if (!object.is_none()) {
            char *text;
            if (PyBytes_AsStringAndSize(object.ptr(), &text, nullptr) != 0)
                throw nb::python_error();
            path = text;
        }
    }
};

Handle *load(nb::handle program, nb::handle weights, nb::handle verify, uint32_t threads,
             size_t memory_limit, nb::dict adapters) {
    std::vector<rl_custom_operator> operators;
    for (auto [name, adapter] : adapters)
        operators.push_back({nb::cast<const char *>(name), run_python_operator, adapter.ptr()});
    Source file(program), weights_file(weights);
    rl_load_options options = {};
    options.weights_path = weights_file.path;
    options.weights_data = weights_file.data;
    options.weights_size = weights_file.size;
    options.verify = verify.is_none()         ? RL_VERIFY_ON_USE
                     : nb::cast<bool>(verify) ? RL_VERIFY_AT_LOAD
                                              : RL_VERIFY_NEVER;
    options.threads = threads;
    options.memory_limit = memory_limit;
    options.operators = operators.data();
    options.operator_count = operators.size();

    auto handle = std::make_unique<Handle>();
    rl_error error;
    check(without_gil([&] {
              return file.path
                         ? rl_load(file.path, &options, &handle->model, &error)
                         : rl_load_memory(file.data, file.size, &options, &handle->model, &error);
          }),
          error);
    size_t size;
    bool copied = file.path || rl_file_bytes(handle->model, &size) != file.data;
    handle->borrowed = nb::make_tuple(copied ? nb::none() : program, weights, adapters);
    return handle.release();
}

Handle *clone(Handle &self) {
    Use use(self);
    auto handle = std::make_unique<Handle>();
    handle->borrowed = self.borrowed;
    rl_error error;
    check(without_gil([&] { return rl_clone(self.model, &handle->model, &error); }), error);
    return handle.release();
}

nb::list describe_ports(const rl_port *ports, size_t count) {
    nb::list result;
    for (const rl_port *port = ports; port != ports + count; port++)
        result.append(nb::make_tuple(decode(port->name), rl_dtype_name(port->dtype), port->rank,
                                     port->mutated));
    return result;
}

nb::list methods(Handle &self) {
    Use use(self);
    nb::list result;
    for (size_t i = 0; i < rl_method_count(self.model); i++) {
        const rl_method_info *method = rl_describe_method(self.model, i);
        result.append(nb::make_tuple(decode(method->name), decode(method->signature),
                                     describe_ports(method->inputs, method->input_count)));
    }
    return result;
}

nb::list states(Handle &self) {
    Use use(self);
    nb::list result;
    for (size_t i = 0; i < rl_state_count(self.model); i++) {
        const rl_state_info *state = rl_describe_state(self.model, i);
        nb::list shape;
        for (uint32_t axis = 0; axis < state->initial.rank; axis++)
            shape.append(state->initial.shape[axis]);
        result.append(nb::make_tuple(decode(state->name), rl_dtype_name(state->initial.dtype),
                                     nb::tuple(shape), state->grows, state->resizable));
    }
    return result;
}

nb::object read_state(Handle &self, size_t index) {
    Use use(self);
    rl_tensor copy;
    rl_error error;
    check(without_gil([&] { return rl_get_state(self.model, index, &copy, &error); }), error);
    return copy.data ? adopt_output(copy) : nb::none();
}

void write_state(Handle &self, size_t index, nb::handle array) {
    Use use(self);
    const rl_state_info *state = rl_describe_state(self.model, index);
    rl_tensor value;
    if (!state || !view_array(array.ptr(), state->initial.dtype, {false, true}, &value))
        throw nb::type_error("the array is not stored as that state tensor is");
    std::vector<int64_t> shape(value.shape, value.shape + value.rank);
    value.shape = shape.data();
    rl_error error;
    check(without_gil([&] { return rl_set_state(self.model, index, &value, &error); }), error);
}

void clear_state(Handle &self, size_t index) {
    Use use(self);
    rl_error error;
    check(without_gil([&] { return rl_set_state(self.model, index, nullptr, &error); }), error);
}

int64_t state_length(Handle &self, size_t index) {
    Use use(self);
    int64_t length;
    rl_error error;
    check(without_gil([&] { return rl_state_length(self.model, index, &length, &error); }), error);
    return length;
}

void cut_state(Handle &self, int64_t length) {
    Use use(self);
    rl_error error;
    check(without_gil([&] { return rl_cut_state(self.model, length, &error); }), error);
}

void reset(Handle &self) {
    Use use(self);
    rl_error error;
    check(without_gil([&] { return rl_reset(self.model, &error); }), error);
}

void seed(Handle &self, uint64_t value) {
    Use use(self);
    rl_seed(self.model, value);
}

nb::bytes fingerprint(Handle &self) {
    Use use(self);
    size_t size;
    const void *data = rl_fingerprint(self.model, &size);
    return nb::bytes(data, size);
}

nb::object file_bytes(Handle &self) {
    struct Pin {
        nb::object handle;
        Use use;
    };
    nb::capsule pin(new Pin{nb::find(self), Use(self)},
                    [](void *pointer) noexcept { delete static_cast<Pin *>(pointer); });
    size_t size;
    const void *data;
    rl_error error;
    check(rl_unchanged_bytes(self.model, &data, &size, &error), error);
    return borrow_bytes(data, size, pin);
}

// A custom operator may refer back to its model.
int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self))
        Py_VISIT(nb::inst_ptr<Handle>(self)->borrowed.ptr());
    return 0;
}

} // namespace

void Handle::close() {
    closed = true;
    if (users > 0)
        return;
    rl_free(model);
    model = nullptr;
    nb::object released = std::move(borrowed);
}

Use::Use(Handle &handle) : handle_(handle) {
    if (handle.closed)
        raise({RL_ERROR_RUN, 0, "the model is closed."});
    handle.users++;
}

Use::~Use() {
    if (--handle_.users == 0 && handle_.closed)
        handle_.close();
}

void raise(const rl_error &error) {
    if (PyErr_Occurred())
        throw nb::python_error();
    nb::object message = decode(error.message);
    if (error.status == RL_ERROR_SYSTEM)
        PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.system_error, message).ptr());
    else
        PyErr_SetObject(
            nb::module_::import_("rushlight.errors").attr(error_class(error.status)).ptr(),
            message.ptr());
    throw nb::python_error();
}

void set_python_error() {
    try {
        throw;
    } catch (nb::python_error &error) {
        error.restore();
    } catch (const std::bad_alloc &) {
        PyErr_NoMemory();
    } catch (const std::exception &error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
}

void bind_handle(nb::module_ &module) {
    static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void *>(traverse)}, {}};
    nb::class_<Handle>(module, "Handle", nb::type_slots(slots))
        .def("clone", clone)
        .def("close", &Handle::close)
        .def("methods", methods)
        .def("states", states)
        .def("read_state", read_state)
        .def("write_state", write_state)
        .def("clear_state", clear_state)
        .def("state_length", state_length)
        .def("cut_state", cut_state)
        .def("reset", reset)
        .def("seed", seed)
        .def("fingerprint", fingerprint)
        .def("file_bytes", file_bytes)
        .def_ro("closed", &Handle::closed)
        .def("target", [](Handle &self) { return Use(self), decode(rl_target(self.model)); })
        .def("threads", [](Handle &self) { return Use(self), rl_threads(self.model); });
    module.def("load", load, nb::arg("program"), nb::arg("weights").none(),
               nb::arg("verify").none(), nb::arg("threads"), nb::arg("memory_limit"),
               nb::arg("adapters"));
}

} // namespace rushlight
