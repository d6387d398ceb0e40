/* Remembers which content a model was loaded from, and tells whether its file still holds it. */
#include "origin.h"

#include "checksum.h"
#include "error.h"
#include "model.h"

rl_status rl_note_origin(rl_module *module, const rl_container *container, const rl_header *header,
                         const uint8_t *content_id, rl_error *error) {
    const rl_entry *entry = rl_container_find(container, ".rushlight/", "attachments");
    rl_bytes record = header->record,
             attachments = entry ? entry->bytes : (rl_bytes){record.data, 0};
    const rl_bytes landmarks[RL_LANDMARKS] = {container->table, record, attachments};
    for (int i = 0; module->file.mapped && i < RL_LANDMARKS; i++)
        module->landmarks[i] = (rl_landmark){landmarks[i], rl_checksum(landmarks[i])};

    size_t size = record.size + attachments.size + RL_CONTENT_ID_BYTES;
    uint8_t *fingerprint = rl_region_allocate(&module->region, size, 1);
    if (!fingerprint)
        return rl_fail_memory(error, module->region.refused);
    memcpy(fingerprint, record.data, record.size);
    memcpy(fingerprint + record.size, attachments.data, attachments.size);
    memcpy(fingerprint + record.size + attachments.size, content_id, RL_CONTENT_ID_BYTES);
    module->fingerprint = (rl_bytes){fingerprint, size};
    return RL_OK;
}

const void *rl_fingerprint(const rl_model *model, size_t *size) {
    *size = model->module->fingerprint.size;
    return model->module->fingerprint.data;
}

rl_status rl_unchanged_bytes(const rl_model *model, const void **data, size_t *size,
                             rl_error *error) {
    const rl_module *module = model->module;
    rl_stamp stamp;
    RL_TRY(rl_file_stamp(&module->file, &stamp, error));
    bool same = stamp.size >= module->file.bytes.size;
    for (int i = 0; same && module->file.mapped && i < RL_LANDMARKS; i++)
        same = rl_checksum_matches(module->landmarks[i].bytes, module->landmarks[i].checksum);
    if (!same)
        return rl_fail_changed(error, &module->file);
    *data = module->file.bytes.data;
    *size = module->file.bytes.size;
    return RL_OK;
}

const void *rl_file_bytes(const rl_model *model, size_t *size) {
    const void *data = NULL;
    *size = 0;
    rl_unchanged_bytes(model, &data, size, NULL);
    return data;
}
