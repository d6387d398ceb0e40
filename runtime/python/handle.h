// Owns an rl_model, and frees it only once it is closed and nothing is using it.
#pragma once

#include "arrays.h"

namespace rushlight {

// The GIL guards every field.
struct Handle {
    rl_model *model = nullptr;
    size_t users = 0;
    bool closed = false;
    nb::object borrowed; // the buffers and operators that `model` points at

    Handle() = default;
    Handle(const Handle &) = delete;
    ~Handle() {
        rl_free(model);
    }
    void close();
};

// Keeps a handle's model loaded for as long as this lives.
class Use {
public:
    explicit Use(Handle &handle);
    Use(const Use &) = delete;
    ~Use();

private:
    Handle &handle_;
};

// Raises the exception that a callback left set, or else the one that fits `error`.
[[noreturn]] void raise(const rl_error &error);

inline void check(rl_status status, const rl_error &error) {
    if (status != RL_OK)
        raise(error);
}

// Turns the C++ exception that is being handled into a Python one.
void set_python_error();

void bind_handle(nb::module_ &module);

} // namespace rushlight
