#include "interpreter.h"

#include <inttypes.h>

#include "cpu.h"
#include "error.h"
#include "pool.h"

enum {
    POLL_NANOSECONDS = 50 * 1000 * 1000,
    /* The clock is read once this much effort has been spent: at each operator that is worth
     * threads, after 16 small ones, or after 1024 turns of a loop. */
    EFFORT_PER_CLOCK_READ = 1024,
    SMALL_OPERATOR_EFFORT = 64,
    JUMP_EFFORT = 1,
    CONCATENATE_GRAIN_BYTES = 128 * 1024,
};

/* A kernel that may be long runs in rounds. These sizes are for each thread. A grain of several
 * tiles takes microseconds, but a tile that is a grain by itself may take any time. */
static const double FIRST_ROUND_GRAINS = 1024, FIRST_ROUND_LARGE_TILES = 64;
static const double MIN_ROUND_GRAINS = 8;  /* so that threads seldom wait for each other */
static const double MAX_ROUND_GROWTH = 32; /* since later tiles may cost more, as when causal */

/* What an empty input or state points at, if it has no memory. */
static _Alignas(RL_ALIGNMENT) const uint8_t nothing[RL_ALIGNMENT];

static double as_float(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int64_t as_bits(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* ---- Leaving the runtime ---- */

/* The host's code may run for long, call another model or fork, so it never holds the pool. */
static void leave(rl_frame *frame) {
    if (frame->has_pool)
        rl_pool_give_back();
    frame->has_pool = false;
    rl_swap_float_mode(frame->host_float_mode);
}

static void enter(rl_frame *frame) {
    frame->host_float_mode = rl_swap_float_mode(RL_DEFAULT_FLOAT_MODE);
}

static rl_status poll_interrupt(rl_frame *frame) {
    frame->effort = 0;
    if (!frame->options || !frame->options->interrupted)
        return RL_OK;
    int64_t now = rl_coarse_nanoseconds();
    frame->last_poll = frame->last_poll ? frame->last_poll : now;
    if (now - frame->last_poll < POLL_NANOSECONDS)
        return RL_OK;
    frame->last_poll = now;
    leave(frame);
    bool interrupted = frame->options->interrupted(frame->options->user);
    enter(frame);
    return interrupted ? rl_fail(frame->error, RL_ERROR_INTERRUPTED, "the call was interrupted.")
                       : RL_OK;
}

static rl_status spend(rl_frame *frame, unsigned effort) {
    return (frame->effort += effort) < EFFORT_PER_CLOCK_READ ? RL_OK : poll_interrupt(frame);
}

/* ---- Failures ---- */

static rl_status fail_check(const rl_frame *frame, const rl_message *message) {
    rl_status status = message->failure == RL_FAILURE_SHAPE ? RL_ERROR_SHAPE : RL_ERROR_RUN;
    rl_fail(frame->error, status, "%s", message->parts[0]);
    for (uint32_t i = 0; i < message->registers.count; i++)
        rl_append(frame->error, "%" PRId64 "%s",
                  frame->context->scalars[message->registers.items[i]], message->parts[i + 1]);
    return status;
}

static rl_status fail_overflow(const rl_frame *frame, int64_t left, const char *sign,
                               int64_t right) {
    return rl_fail(frame->error, RL_ERROR_RUN, "%" PRId64 " %s %" PRId64 " overflows 64 bits.",
                   left, sign, right);
}

static rl_status fail_division(const rl_frame *frame) {
    return rl_fail(frame->error, RL_ERROR_RUN, "an integer is divided by zero.");
}

static rl_status fail_kernel(const rl_frame *frame, int32_t status, const void *scratch) {
    int64_t details[2];
    memcpy(details, scratch, sizeof details);
    switch (status) {
    case RL_KERNEL_INDEX_OUT_OF_RANGE:
        return rl_fail(frame->error, RL_ERROR_RUN,
                       "index %" PRId64 " is out of range for a dimension of size %" PRId64 ".",
                       details[0], details[1]);
    case RL_KERNEL_DIVISION_BY_ZERO:
        return fail_division(frame);
    case RL_KERNEL_BAD_OFFSET:
        return rl_fail(frame->error, RL_ERROR_RUN,
                       "row offset %" PRId64 " is not valid: offsets must not fall, and must lie "
                       "between 0 and %" PRId64 ".",
                       details[0], details[1]);
    default:
        return rl_fail(frame->error, RL_ERROR_RUN, "a kernel failed with status %" PRId32 ".",
                       status);
    }
}

/* ---- Operators ---- */

static rl_status run_round(rl_frame *frame, const rl_job *job) {
    uint32_t threads = frame->context->module->threads;
    int32_t status;
    if (job->end - job->begin > job->grain && threads > 1 &&
        (frame->has_pool || (frame->has_pool = rl_pool_take())))
        status = rl_pool_run(job, threads);
    else
        status = job->kernel(job->buffers, job->sizes, job->begin, job->end, job->scratch, rl_libm);
    return status == RL_KERNEL_OK ? RL_OK : fail_kernel(frame, status, job->scratch);
}

/* Polls between rounds. Each is sized by the pace of the last, and takes in a short remainder. */
static rl_status run_in_rounds(rl_frame *frame, rl_job job, double size) {
    const int64_t tiles = job.end;
    const double least = (double)job.grain * MIN_ROUND_GRAINS * frame->context->module->threads;
    for (;; job.begin = job.end) {
        job.end = (double)(tiles - job.begin) < 2 * size ? tiles : job.begin + (int64_t)size;
        int64_t start = rl_nanoseconds();
        RL_TRY(run_round(frame, &job));
        double growth = (double)POLL_NANOSECONDS / (double)(rl_nanoseconds() - start + 1);
        RL_TRY(poll_interrupt(frame));
        if (job.end == tiles)
            return RL_OK;
        size *= growth < MAX_ROUND_GROWTH ? growth : MAX_ROUND_GROWTH;
        size = size > least ? size : least;
    }
}

static rl_status run_job(rl_frame *frame, rl_kernel kernel, int64_t tiles, int64_t grain) {
    rl_context *context = frame->context;
    if (tiles <= 0)
        return RL_OK;
    rl_job job = {.kernel = kernel,
                  .buffers = context->kernel_buffers,
                  .sizes = context->kernel_sizes,
                  .end = tiles,
                  .grain = grain > 1 ? grain : 1,
                  .scratch = context->scratch.data,
                  .scratch_stride = context->scratch_stride};
    if (tiles > job.grain && frame->options && frame->options->interrupted) {
        double each = grain > 1 ? (double)grain * FIRST_ROUND_GRAINS : FIRST_ROUND_LARGE_TILES;
        double first_round = each * context->module->threads;
        if ((double)tiles >= 2 * first_round)
            return run_in_rounds(frame, job, first_round);
    }
    RL_TRY(run_round(frame, &job));
    /* One tile that is a whole grain may be of any size. */
    return spend(frame, tiles >= job.grain ? EFFORT_PER_CLOCK_READ : SMALL_OPERATOR_EFFORT);
}

static rl_status run_kernel(rl_frame *frame, const rl_operator *operator,
                            const uint32_t *arguments) {
    rl_context *context = frame->context;
    const uint32_t *buffers = arguments + 2, *sizes = buffers + operator->buffers;
    for (uint32_t i = 0; i < operator->buffers; i++)
        context->kernel_buffers[i] = context->buffers[buffers[i]];
    for (uint32_t i = 0; i < operator->sizes; i++)
        context->kernel_sizes[i] = context->scalars[sizes[i]];
    return run_job(frame, operator->kernel, context->scalars[arguments[0]],
                   context->scalars[arguments[1]]);
}

static rl_status run_concatenation(rl_frame *frame, size_t inputs, const uint32_t *arguments) {
    rl_context *context = frame->context;
    int64_t row_bytes = 0;
    for (size_t i = 0; i < inputs; i++) {
        int64_t bytes = context->scalars[arguments[3 + 2 * i]];
        if (bytes < 0 || __builtin_add_overflow(row_bytes, bytes, &row_bytes))
            return rl_fail(frame->error, RL_ERROR_RUN, "a concatenation has an impossible size.");
        context->kernel_buffers[1 + i] = context->buffers[arguments[2 + 2 * i]];
        context->kernel_sizes[2 + i] = bytes;
    }
    if (row_bytes == 0)
        return RL_OK;
    context->kernel_buffers[0] = context->buffers[arguments[0]];
    context->kernel_sizes[0] = (int64_t)inputs;
    context->kernel_sizes[1] = row_bytes;
    return run_job(frame, rl_concatenate, context->scalars[arguments[1]],
                   CONCATENATE_GRAIN_BYTES / row_bytes);
}

static rl_status run_operator(rl_frame *frame, const rl_instruction *instruction) {
    rl_context *context = frame->context;
    const rl_operator *operator = &context->module->program.operators[instruction->a];
    bool variadic = instruction->opcode == RL_OP_OPN;
    uint32_t position = variadic ? instruction->c : instruction->b;
    if (operator->kind == RL_OPERATOR_KERNEL)
        return run_kernel(frame, operator, context->method->arguments.items + position);
    if (operator->kind == RL_OPERATOR_CONCATENATE)
        return run_concatenation(frame, variadic ? instruction->b : (size_t)operator->inputs,
                                 context->method->arguments.items + position);
    leave(frame);
    rl_status status =
        rl_call_host(context, operator, &context->method->host_calls[position], frame->error);
    enter(frame);
    return status == RL_OK ? poll_interrupt(frame) : status;
}

static rl_status run_copy(rl_frame *frame, const rl_instruction *instruction) {
    void *const *buffers = frame->context->buffers;
    int64_t bytes = frame->context->scalars[instruction->c];
    if (bytes < 0)
        return rl_fail(frame->error, RL_ERROR_RUN, "a copy has the negative size %" PRId64 ".",
                       bytes);
    if (buffers[instruction->a] != buffers[instruction->b])
        memcpy(buffers[instruction->a], buffers[instruction->b], (size_t)bytes);
    return spend(frame, bytes > 65536 ? EFFORT_PER_CLOCK_READ : SMALL_OPERATOR_EFFORT);
}

static rl_status run_timed(rl_frame *frame, const rl_instruction *instruction) {
    const rl_profiler *profiler = frame->profiler;
    int64_t start = profiler ? rl_nanoseconds() : 0;
    RL_TRY(instruction->opcode == RL_OP_COPY ? run_copy(frame, instruction)
                                             : run_operator(frame, instruction));
    if (profiler)
        profiler->timed(profiler->user,
                        (uint32_t)(instruction - frame->context->method->instructions), start,
                        rl_nanoseconds());
    return RL_OK;
}

/* ---- Outputs ---- */

static rl_status make_output(rl_frame *frame, uint32_t index) {
    rl_context *context = frame->context;
    const rl_port *port = &context->method->info.outputs[index];
    int64_t shape[RL_MAX_RANK];
    for (uint32_t axis = 0; axis < port->rank; axis++)
        shape[axis] = context->scalars[context->method->output_dimensions[index].items[axis]];
    size_t bytes = rl_tensor_bytes(&(rl_tensor){NULL, port->dtype, port->rank, shape});
    if (bytes == SIZE_MAX) {
        rl_fail(frame->error, RL_ERROR_RUN, "%s would have the impossible shape [", port->name);
        for (uint32_t axis = 0; axis < port->rank; axis++)
            rl_append(frame->error, "%s%" PRId64, axis ? ", " : "", shape[axis]);
        rl_append(frame->error, "].");
        return RL_ERROR_RUN;
    }

    rl_tensor *output = &frame->outputs[index];
    if (output->data) {
        context->charged -= rl_tensor_bytes(output);
        rl_release(output->data);
        output->data = NULL;
    }
    RL_TRY(rl_context_charge(context, bytes, frame->error));
    *output = (rl_tensor){NULL, port->dtype, port->rank, shape};
    return rl_allocate_output(&context->module->region.allocator, output, frame->error);
}

static rl_status finish(const rl_frame *frame) {
    const rl_method *method = frame->context->method;
    for (size_t i = 0; i < method->info.output_count; i++) {
        if (!frame->outputs[i].data)
            return rl_fail(frame->error, RL_ERROR_RUN, "%s returned without making %s.",
                           method->info.name, method->info.outputs[i].name);
    }
    if (frame->profiler)
        frame->profiler->returned(frame->profiler->user, frame->context->scalars, method->scalars);
    return RL_OK;
}

/* ---- Instructions ---- */

static rl_status grow_state(const rl_frame *frame, uint32_t index, int64_t rows) {
    const rl_module *module = frame->context->module;
    rl_storage *storage = &frame->states[index];
    size_t bytes = rl_storage_bytes(storage, rows);
    if (bytes == SIZE_MAX || rows < storage->pending)
        return rl_fail(frame->error, RL_ERROR_RUN,
                       "%s cannot grow from %" PRId64 " to %" PRId64 " rows.",
                       module->states[index].name, storage->pending, rows);
    /* What it held at the start of the call is charged as soon as it grows. */
    size_t kept = rl_storage_bytes(storage, storage->pending);
    size_t charged = storage->pending > storage->length ? kept : 0;
    RL_TRY(rl_context_charge(frame->context, bytes - charged, frame->error));
    RL_TRY(rl_storage_reserve(storage, &module->region.allocator, bytes, kept, frame->error));
    storage->pending = rows;
    return RL_OK;
}

static rl_status divide(const rl_frame *frame, bool want_remainder, int64_t left, int64_t right,
                        int64_t *result) {
    if (right == 0)
        return fail_division(frame);
    if (left == INT64_MIN && right == -1) {
        *result = 0;
        return want_remainder ? RL_OK : fail_overflow(frame, left, "//", right);
    }
    int64_t quotient = left / right, remainder = left % right;
    bool round_down = remainder != 0 && (remainder < 0) != (right < 0);
    *result = want_remainder ? remainder + (round_down ? right : 0) : quotient - round_down;
    return RL_OK;
}

/* Runs until RETURN or a failure, and leaves `*current` at the instruction where it stopped. */
static rl_status execute(rl_frame *frame, const rl_instruction **current) {
    rl_context *context = frame->context;
    const rl_method *method = context->method;
    int64_t *scalars = context->scalars, result;
    void **buffers = context->buffers;
    for (const rl_instruction *next = method->instructions;;) {
        const rl_instruction *instruction = *current = next++;
        const uint32_t a = instruction->a, b = instruction->b, c = instruction->c;
        switch ((rl_opcode)instruction->opcode) {
        case RL_OP_RETURN:
            return finish(frame);
        case RL_OP_JUMP:
            next = method->instructions + a;
            RL_TRY(spend(frame, JUMP_EFFORT));
            break;
        case RL_OP_JUMP_UNLESS:
            next = scalars[a] ? next : method->instructions + b;
            RL_TRY(spend(frame, JUMP_EFFORT));
            break;
        case RL_OP_CHECK:
            if (!scalars[a])
                return fail_check(frame, &method->messages[b]);
            break;
        case RL_OP_MOVE:
            scalars[a] = scalars[b];
            break;
        case RL_OP_ADD:
            if (__builtin_add_overflow(scalars[b], scalars[c], &result))
                return fail_overflow(frame, scalars[b], "+", scalars[c]);
            scalars[a] = result;
            break;
        case RL_OP_MULTIPLY:
            if (__builtin_mul_overflow(scalars[b], scalars[c], &result))
                return fail_overflow(frame, scalars[b], "*", scalars[c]);
            scalars[a] = result;
            break;
        case RL_OP_FLOOR_DIVIDE:
            RL_TRY(divide(frame, false, scalars[b], scalars[c], &scalars[a]));
            break;
        case RL_OP_MODULO:
            RL_TRY(divide(frame, true, scalars[b], scalars[c], &scalars[a]));
            break;
        case RL_OP_MINIMUM:
            scalars[a] = scalars[b] < scalars[c] ? scalars[b] : scalars[c];
            break;
        case RL_OP_MAXIMUM:
            scalars[a] = scalars[b] > scalars[c] ? scalars[b] : scalars[c];
            break;
        case RL_OP_EQUAL:
            scalars[a] = scalars[b] == scalars[c];
            break;
        case RL_OP_LESS:
            scalars[a] = scalars[b] < scalars[c];
            break;
        case RL_OP_TO_FLOAT:
            scalars[a] = as_bits((double)scalars[b]);
            break;
        case RL_OP_TO_INTEGER:
            if (!(as_float(scalars[b]) >= -0x1p63 && as_float(scalars[b]) < 0x1p63))
                return rl_fail(frame->error, RL_ERROR_RUN, "%g does not fit a 64-bit integer.",
                               as_float(scalars[b]));
            scalars[a] = (int64_t)as_float(scalars[b]);
            break;
        case RL_OP_FLOAT_ADD:
            scalars[a] = as_bits(as_float(scalars[b]) + as_float(scalars[c]));
            break;
        case RL_OP_FLOAT_MULTIPLY:
            scalars[a] = as_bits(as_float(scalars[b]) * as_float(scalars[c]));
            break;
        case RL_OP_FLOAT_DIVIDE:
            scalars[a] = as_bits(as_float(scalars[b]) / as_float(scalars[c]));
            break;
        case RL_OP_FLOAT_EQUAL:
            scalars[a] = as_float(scalars[b]) == as_float(scalars[c]);
            break;
        case RL_OP_FLOAT_LESS:
            scalars[a] = as_float(scalars[b]) < as_float(scalars[c]);
            break;
        case RL_OP_FLOAT_CALL:
            scalars[a] = as_bits(rl_libm[b](as_float(scalars[c]), as_float(scalars[a])));
            break;
        case RL_OP_DIMENSION:
            scalars[a] = frame->inputs[b].shape[c];
            break;
        case RL_OP_LOAD:
            memcpy(&scalars[a], buffers[b], sizeof *scalars);
            break;
        case RL_OP_INPUT:
            buffers[a] = frame->inputs[b].data ? frame->inputs[b].data : (void *)nothing;
            break;
        case RL_OP_STATE:
            buffers[a] = frame->states[b].data ? frame->states[b].data : (void *)nothing;
            break;
        case RL_OP_LENGTH:
            scalars[a] = frame->states[b].length;
            break;
        case RL_OP_GROW:
            RL_TRY(grow_state(frame, b, scalars[c]));
            buffers[a] = frame->states[b].data;
            break;
        case RL_OP_OUTPUT:
            RL_TRY(make_output(frame, b));
            buffers[a] = frame->outputs[b].data;
            break;
        case RL_OP_RESERVE:
            RL_TRY(rl_context_reserve(context, &context->arenas[b], scalars[c], frame->error));
            buffers[a] = context->arenas[b].data;
            break;
        case RL_OP_OFFSET:
            buffers[a] = (void *)((uintptr_t)buffers[b] + (uintptr_t)scalars[c]);
            break;
        case RL_OP_SCRATCH:
            RL_TRY(rl_context_reserve_scratch(context, scalars[a], frame->error));
            break;
        case RL_OP_COPY:
        case RL_OP_OP:
        case RL_OP_OPN:
            RL_TRY(run_timed(frame, instruction));
            break;
        }
    }
}

rl_status rl_interpret(rl_frame *frame) {
    const rl_module *module = frame->context->module;
    const rl_method *method = frame->context->method;
    RL_TRY(rl_context_reserve_scratch(frame->context, RL_MIN_SCRATCH, frame->error));
    for (uint32_t i = 0; i < module->program.state_count; i++)
        frame->states[i].pending = frame->states[i].length;
    const rl_instruction *last;
    enter(frame);
    rl_status status = execute(frame, &last);
    leave(frame);
    for (uint32_t i = 0; status == RL_OK && i < module->program.state_count; i++)
        frame->states[i].length = frame->states[i].pending;
    if (status != RL_OK) {
        const char *site =
            rl_debug_site(module->debug, (uint32_t)(method - module->program.methods),
                          (uint32_t)(last - method->instructions));
        if (*site)
            rl_append(frame->error, "\n  %s %s.",
                      last->opcode == RL_OP_CHECK ? "Required by" : "In", site);
    }
    return status;
}
