/* Decodes the program and debug FlatBuffers, whose slots docs/file-format.md lists. */
#include "program.h"

#include <inttypes.h>

#include "error.h"

typedef void (*item_reader)(rl_region *region, rl_table table, void *item);

/* Decodes a vector of tables into a new array. Without memory, the array is empty. */
static void *read_array(rl_region *region, rl_table owner, uint32_t slot, item_reader read_item,
                        size_t item_size, uint32_t *count) {
    rl_vector tables = rl_table_vector(owner, slot, 4);
    uint8_t *items = rl_region_allocate(region, tables.count, item_size);
    *count = items ? tables.count : 0;
    for (uint32_t i = 0; i < *count && !owner.buffer->broken; i++)
        read_item(region, rl_vector_table(owner.buffer, tables, i), items + i * item_size);
    return items;
}

static rl_indices read_indices(rl_table table, uint32_t slot) {
    rl_vector vector = rl_table_vector(table, slot, 4);
    return (rl_indices){vector.items, vector.count};
}

static void read_input(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_port *)item = (rl_port){rl_table_string(table, 0), rl_table_u8(table, 1),
                                 rl_table_u32(table, 2), rl_table_u8(table, 3) != 0};
}

static void read_output(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_port *)item = (rl_port){rl_table_string(table, 0), rl_table_u8(table, 1),
                                 read_indices(table, 2).count, false};
}

static void read_output_dimensions(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_indices *)item = read_indices(table, 2);
}

static void read_message(rl_region *region, rl_table table, void *item) {
    rl_vector parts = rl_table_vector(table, 1, 4);
    const char **texts = rl_region_allocate(region, parts.count, sizeof *texts);
    for (uint32_t i = 0; texts && i < parts.count; i++)
        texts[i] = rl_vector_string(table.buffer, parts, i);
    *(rl_message *)item = (rl_message){rl_table_u8(table, 0), read_indices(table, 2), texts,
                                       parts.count, read_indices(table, 3)};
}

static void read_host_argument(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_host_argument *)item = (rl_host_argument){.kind = rl_table_u8(table, 0),
                                                   .source = rl_table_u32(table, 1),
                                                   .text = rl_table_string(table, 2),
                                                   .dimensions = read_indices(table, 3),
                                                   .mutated = rl_table_u8(table, 4) != 0,
                                                   .dtype = rl_table_u8(table, 5)};
}

static void read_host_result(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_host_result *)item = (rl_host_result){rl_table_u8(table, 0), rl_table_u32(table, 1),
                                               rl_table_u32(table, 2), read_indices(table, 3)};
}

static void read_host_call(rl_region *region, rl_table table, void *item) {
    rl_host_call *call = item;
    call->arguments = read_array(region, table, 0, read_host_argument, sizeof(rl_host_argument),
                                 &call->argument_count);
    call->results =
        read_array(region, table, 1, read_host_result, sizeof(rl_host_result), &call->result_count);
}

static void read_method(rl_region *region, rl_table table, void *item) {
    rl_method *method = item;
    uint32_t count;
    method->info.name = rl_table_string(table, 0);
    method->info.signature = rl_table_string(table, 1);
    method->info.inputs = read_array(region, table, 2, read_input, sizeof(rl_port), &count);
    method->info.input_count = count;
    method->info.outputs = read_array(region, table, 3, read_output, sizeof(rl_port), &count);
    method->info.output_count = count;
    method->output_dimensions =
        read_array(region, table, 3, read_output_dimensions, sizeof(rl_indices), &count);
    rl_vector constants = rl_table_vector(table, 4, 8);
    method->constants = constants.items;
    method->constant_count = constants.count;
    method->scalars = rl_table_u32(table, 5);
    method->buffers = rl_table_u32(table, 6);
    method->arenas = rl_table_u32(table, 7);
    rl_vector words = rl_table_vector(table, 8, 4);
    if (words.count % 4)
        table.buffer->broken = true;
    method->instructions = words.items;
    method->instruction_count = words.count / 4;
    method->arguments = read_indices(table, 9);
    method->messages =
        read_array(region, table, 10, read_message, sizeof(rl_message), &method->message_count);
    method->host_calls = read_array(region, table, 11, read_host_call, sizeof(rl_host_call),
                                    &method->host_call_count);
}

static void read_operator(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_operator *)item = (rl_operator){.name = rl_table_string(table, 0),
                                         .kind = rl_table_u8(table, 1),
                                         .inputs = (int32_t)rl_table_u32(table, 2),
                                         .buffers = rl_table_u32(table, 3),
                                         .sizes = rl_table_u32(table, 4)};
}

static void read_weight(rl_region *region, rl_table table, void *item) {
    rl_vector sizes = rl_table_vector(table, 2, 4);
    int64_t *shape = rl_region_allocate(region, sizes.count, sizeof *shape);
    for (uint32_t axis = 0; shape && axis < sizes.count; axis++)
        shape[axis] = ((const int32_t *)sizes.items)[axis];
    *(rl_weight *)item = (rl_weight){.key = rl_table_string(table, 0),
                                     .tensor = {NULL, rl_table_u8(table, 1), sizes.count, shape}};
}

static void read_state(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_state *)item =
        (rl_state){rl_table_string(table, 0),  rl_table_u32(table, 1), rl_table_u8(table, 2) != 0,
                   rl_table_u8(table, 3) != 0, rl_table_u32(table, 4), rl_table_u8(table, 5) != 0};
}

static void read_image(rl_region *region, rl_table table, void *item) {
    (void)region;
    *(rl_image *)item = (rl_image){rl_table_string(table, 0), rl_table_number(table, 1, 8),
                                   read_indices(table, 2), rl_table_u32(table, 3)};
}

rl_status rl_program_read(rl_program *program, rl_bytes bytes, const char *file, rl_region *region,
                          rl_error *error) {
    rl_flatbuffer buffer;
    rl_table root = rl_flatbuffer_root(&buffer, bytes, "RLPG");
    uint32_t version = rl_table_u32(root, 0);
    if (version > RL_KERNEL_ABI_VERSION)
        return rl_fail(error, RL_ERROR_FORMAT,
                       "%s has kernel interface %" PRIu32
                       ", which is too new: this runtime has version %d. Upgrade Rushlight.",
                       file, version, RL_KERNEL_ABI_VERSION);
    program->methods =
        read_array(region, root, 1, read_method, sizeof(rl_method), &program->method_count);
    program->operators =
        read_array(region, root, 2, read_operator, sizeof(rl_operator), &program->operator_count);
    program->weights =
        read_array(region, root, 3, read_weight, sizeof(rl_weight), &program->weight_count);
    program->states =
        read_array(region, root, 4, read_state, sizeof(rl_state), &program->state_count);
    program->images =
        read_array(region, root, 5, read_image, sizeof(rl_image), &program->image_count);
    program->recipe_digest = rl_table_string(root, 6);
    if (region->refused)
        return rl_fail_memory(error, region->refused);
    if (buffer.broken || version == 0)
        return rl_fail_damaged(error, file, "its program is malformed");
    return RL_OK;
}

const char *rl_debug_site(rl_bytes debug, uint32_t method, uint32_t instruction) {
    rl_flatbuffer buffer;
    rl_table root = rl_flatbuffer_root(&buffer, debug, "RLDB");
    rl_indices sites =
        read_indices(rl_vector_table(&buffer, rl_table_vector(root, 1, 4), method), 0);
    if (instruction >= sites.count)
        return "";
    return rl_vector_string(&buffer, rl_table_vector(root, 0, 4), sites.items[instruction]);
}
