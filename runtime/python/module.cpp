// rushlight.runtime._native, whose interface _native.pyi describes.
#include "caller.h"
#include "handle.h"
#include "probes.h"

NB_MODULE(_native, module) {
    // A daemon thread may rightly hold a model while Python shuts down.
    nb::set_leak_warnings(false);
    rushlight::import_numpy();
    rushlight::bind_handle(module);
    rushlight::bind_caller(module);
    rushlight::bind_probes(module);
}
