/* Checks weights against their checksums: before their first use, and again whenever the file
 * system says that their file may have changed. */
#ifndef RL_INTEGRITY_H
#define RL_INTEGRITY_H

#include "module.h"

/* Goes before a use of the weights that `method` reads or, if that is NULL, of the initial state.
 * `options` may be NULL. */
rl_status rl_check_before_use(rl_module *module, rl_method *method, const rl_call_options *options,
                              rl_stamp *before, rl_error *error);
/* Goes after it, and fails if they may have changed meanwhile. */
rl_status rl_check_after_use(rl_module *module, rl_method *method, const rl_call_options *options,
                             const rl_stamp *before, rl_error *error);
rl_status rl_check_all_weights(rl_module *module, rl_error *error);

/* Whether using a method needs neither check. */
static inline bool rl_is_settled(const rl_module *module, const rl_method *method) {
    return !module->weights_file->mapped &&
           atomic_load_explicit(&method->checked, memory_order_relaxed) == RL_UNMAPPED_VERSION;
}

#endif
