#include "formats/model_file.h"

#include "formats/onnx_reader.h"

#include <sys/mman.h>

typedef struct model_file {
    bz_model model;        /* first, so that the two share an address */
    bz_span mapping, copy; /* one of them is empty */
    bz_storage storage;
} model_file;

static bool read_mapped(model_file *file, const char *path, bz_error *err) {
    if (!bz_file_map(path, &file->mapping, err))
        return false;
    file->storage = bz_storage_create(path, file->mapping.size);
    file->model.path = bz_storage_string(&file->storage, bz_span_of(path), err);
    return file->model.path && bz_onnx_read_model(&file->storage, file->mapping, &file->model, err);
}

static bool read_copied(model_file *file, const void *bytes, size_t size, bz_error *err) {
    file->storage = bz_storage_create(NULL, size);
    file->copy = (bz_span){bz_arena_copy(&file->storage.arena, bytes, size, err), size};
    return file->copy.bytes && bz_onnx_read_model(&file->storage, file->copy, &file->model, err);
}

static bz_model *give_up(model_file *file, const char *path, bz_error *err) {
    bz_error_prefix(err, "%s", path);
    bz_model_close((bz_model *)file);
    return NULL;
}

bz_model *bz_model_open(const char *path, bz_error *err) {
    model_file *file = bz_allocate(1, sizeof *file, err);
    return file && read_mapped(file, path, err) ? &file->model : give_up(file, path, err);
}

bz_model *bz_model_parse(const void *bytes, size_t size, bz_error *err) {
    static const char path[] = "model in memory";
    model_file *file = bz_allocate(1, sizeof *file, err);
    if (!file || !read_copied(file, bytes, size, err))
        return give_up(file, path, err);
    file->model.path = path;
    return &file->model;
}

static void shed(bz_span mapping) {
    if (mapping.size)
        madvise((void *)mapping.bytes, mapping.size, MADV_DONTNEED);
}

void bz_model_shed_pages(const bz_model *model) {
    const model_file *file = (const model_file *)model;
    shed(file->mapping);
    for (size_t i = 0; i < file->storage.neighbours.capacity; i++)
        if (file->storage.neighbours.slots[i].item)
            shed(*(const bz_span *)file->storage.neighbours.slots[i].item);
}

bz_span bz_model_bytes(const bz_model *model) {
    const model_file *file = (const model_file *)model;
    return file->copy.bytes ? file->copy : file->mapping;
}

void bz_model_close(bz_model *model) {
    model_file *file = (model_file *)model;
    if (!file)
        return;
    bz_storage_free(&file->storage);
    bz_file_unmap(file->mapping);
    bz_free(file);
}
