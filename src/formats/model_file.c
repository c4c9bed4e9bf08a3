#include "formats/model_file.h"

#include "formats/caffe2/reader.h"
#include "formats/onnx/reader.h"
#include "formats/ort.h"

#include <stdio.h>

typedef struct model_file {
    bz_model model;        /* first, so that the two share an address */
    bz_span mapping, copy; /* one of them is empty */
    bz_span init_mapping;
    bz_text transcoded; /* an .ort file as ONNX, which takes its place */
    bz_model_parts parts;
    bz_storage storage;
    bz_caffe2_notes notes;
} model_file;

static const char in_memory[] = "model in memory";

static bool read_ort(model_file *file, bz_span bytes, bz_error *err) {
    if (!bz_ort_to_onnx(&file->storage, bytes, &file->transcoded, err))
        return false;
    bz_file_unmap(file->mapping);
    file->mapping = (bz_span){0};
    file->copy = (bz_span){file->transcoded.bytes, file->transcoded.size};
    return bz_onnx_read_model(&file->storage, file->copy, &file->model, err);
}

static bool read_model(model_file *file, bz_span bytes, bz_error *err) {
    const char *init = file->parts.init ? file->parts.init : "";
    file->storage.parts = file->parts;
    if (!*init && bz_is_ort(bytes))
        return read_ort(file, bytes, err);
    if (!*init && !bz_is_caffe2_net(bytes))
        return bz_onnx_read_model(&file->storage, bytes, &file->model, err);
    if (*init && !bz_is_caffe2_net(bytes))
        return bz_fail(err, BRAZE_BAD_MODEL, "not a Caffe2 net, and only those take an init net");
    if (*init && !bz_file_map(init, &file->init_mapping, err))
        return bz_fail_in(err, "%s", init);
    file->storage.allowance +=
        bz_storage_create(NULL, file->init_mapping.size).allowance - bz_storage_create(NULL, 0).allowance;
    return bz_caffe2_read_model(&file->storage, bytes, *init ? init : NULL, file->init_mapping, NULL, &file->model,
                                &file->notes, err);
}

static model_file *file_create(bz_model_parts parts, bz_error *err) {
    model_file *file = bz_allocate(1, sizeof *file, err);
    if (file)
        *file = (model_file){.parts = parts};
    return file;
}

static bool read_mapped(model_file *file, const char *path, bool peeks, bz_error *err) {
    if (!(peeks ? bz_file_peek : bz_file_map)(path, &file->mapping, err))
        return false;
    file->storage = bz_storage_create(path, file->mapping.size);
    file->storage.peeks = peeks;
    file->model.path = bz_storage_string(&file->storage, bz_span_of(path), err);
    return file->model.path && read_model(file, file->mapping, err);
}

static bool read_copied(model_file *file, const void *bytes, size_t size, bz_error *err) {
    file->storage = bz_storage_create(NULL, size);
    file->copy = (bz_span){bz_arena_copy(&file->storage.arena, bytes, size, err), size};
    return file->copy.bytes && read_model(file, file->copy, err);
}

static bz_model *give_up(model_file *file, const char *path, bz_error *err) {
    bz_error_prefix(err, "%s", path);
    bz_model_close((bz_model *)file);
    return NULL;
}

bz_model *bz_model_open(const char *path, bz_error *err) {
    return bz_model_read(path, (bz_span){0}, (bz_model_parts){0}, err);
}

bz_model *bz_model_peek(const char *path, bz_model_parts parts, bz_error *err) {
    model_file *file = file_create(parts, err);
    return file && read_mapped(file, path, true, err) ? &file->model : give_up(file, path, err);
}

bz_model *bz_model_parse(const void *bytes, size_t size, bz_error *err) {
    return bz_model_read(NULL, (bz_span){bytes, size}, (bz_model_parts){0}, err);
}

bz_model *bz_model_read(const char *path, bz_span bytes, bz_model_parts parts, bz_error *err) {
    model_file *file = file_create(parts, err);
    if (!file || !(path ? read_mapped(file, path, false, err) : read_copied(file, bytes.bytes, bytes.size, err)))
        return give_up(file, path ? path : in_memory, err);
    if (!path)
        file->model.path = in_memory;
    return &file->model;
}

bz_model *bz_caffe2_parse(const char *path, bz_span bytes, const bz_caffe2_setting *setting, bz_error *err) {
    model_file *file = file_create((bz_model_parts){0}, err);
    if (file) {
        file->storage = bz_storage_create(path, bytes.size);
        file->model.path = path ? bz_storage_string(&file->storage, bz_span_of(path), err) : in_memory;
    }
    return file && file->model.path &&
                   bz_caffe2_read_model(&file->storage, bytes, NULL, (bz_span){0}, setting, &file->model, &file->notes,
                                        err)
               ? &file->model
               : give_up(file, path ? path : in_memory, err);
}

bz_model *bz_caffe2_empty_net(const char *device, bz_error *err) {
    model_file *file = (model_file *)bz_caffe2_parse(NULL, bz_span_of(""), NULL, err);
    if (file)
        snprintf(file->notes.device, sizeof file->notes.device, "%s", device);
    return (bz_model *)file;
}

const bz_caffe2_notes *bz_caffe2_notes_of(const bz_model *model) { return &((const model_file *)model)->notes; }

void bz_caffe2_allow_overwrite(bz_model *model) { ((model_file *)model)->notes.may_overwrite = true; }

void bz_model_shed_pages(const bz_model *model) {
    const model_file *file = (const model_file *)model;
    bz_file_shed(file->mapping);
    bz_file_shed(file->init_mapping);
    for (size_t i = 0; i < file->storage.neighbours.capacity; i++)
        if (file->storage.neighbours.slots[i].item)
            bz_file_shed(*(const bz_span *)file->storage.neighbours.slots[i].item);
}

bz_span bz_model_bytes(const bz_model *model) {
    const model_file *file = (const model_file *)model;
    return file->copy.bytes ? file->copy : file->mapping;
}

bz_arena *bz_model_arena(bz_model *model) { return &((model_file *)model)->storage.arena; }

void bz_model_close(bz_model *model) {
    model_file *file = (model_file *)model;
    if (!file)
        return;
    bz_storage_free(&file->storage);
    bz_file_unmap(file->mapping);
    bz_file_unmap(file->init_mapping);
    bz_text_free(&file->transcoded);
    bz_free(file);
}
