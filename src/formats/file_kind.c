#include "formats/file_kind.h"
#include "os/match.h"

typedef struct file_kind {
    const char *name, *advice;
} file_kind;

static const char unpack[] = "; unpack it first", export[] = "; export it to ONNX first";
static const file_kind pytorch = {"a PyTorch checkpoint",
                                  "; export a model with torch.onnx.export, or a tensor with numpy.save"};

#define MAGIC(literal) \
    { literal, sizeof(literal) - 1 }
static const struct signature {
    size_t offset;
    bz_span magic;
    file_kind kind;
} signatures[] = {
    {0, MAGIC("\x1f\x8b"), {"a gzip archive", unpack}},
    {0, MAGIC("BZh"), {"a bzip2 archive", unpack}},
    {1, MAGIC("7zXZ\0"), {"an xz archive", unpack}},
    {0, MAGIC("\x28\xb5\x2f\xfd"), {"a Zstandard archive", unpack}},
    {0, MAGIC("7z\xbc\xaf"), {"a 7-Zip archive", unpack}},
    {257, MAGIC("ustar"), {"a tar archive", unpack}},
    {4, MAGIC("TFL3"), {"a TensorFlow Lite model", export}},
    {4, MAGIC("ORTM"), {"a model in onnxruntime's own format", ""}},
    {0, MAGIC("GGUF"), {"a GGUF model", ""}},
    {0, MAGIC("\x89HDF"), {"an HDF5 file", ""}},
    {0, MAGIC("\x89PNG"), {"a PNG image", ""}},
    {0, MAGIC("\xff\xd8\xff"), {"a JPEG image", ""}},
};

static bool has_at(bz_span contents, size_t offset, bz_span magic) {
    return contents.size >= offset + magic.size && memcmp(contents.bytes + offset, magic.bytes, magic.size) == 0;
}

static bz_span head_of(bz_span contents) {
    return (bz_span){contents.bytes, contents.size < 512 ? contents.size : 512};
}

static bool head_holds(bz_span contents, const char *word) {
    return bz_find_bytes(contents.bytes, head_of(contents).size, word, strlen(word)) != NULL;
}

bool bz_is_npy(bz_span contents) { return bz_span_starts(contents, "\x93NUMPY"); }
static bool is_zip(bz_span contents) { return bz_span_starts(contents, "PK\3\4"); }
bool bz_is_npz(bz_span contents) { return is_zip(contents) && head_holds(contents, ".npy"); }
bool bz_is_lfs_pointer(bz_span contents) { return bz_span_starts(contents, "version https://git-lfs"); }
/* The high half of the header's length, and the header's first byte. */
bool bz_is_safetensors(bz_span contents) { return has_at(contents, 4, (bz_span)MAGIC("\0\0\0\0{")); }

static bool is_text(bz_span contents) {
    for (size_t i = 0; i < head_of(contents).size; i++) {
        unsigned char c = (unsigned char)contents.bytes[i];
        if (c < ' ' && c != '\n' && c != '\r' && c != '\t')
            return false;
    }
    return true;
}

static file_kind kind_of_text(bz_span contents) {
    char head[513] = {0};
    memcpy(head, contents.bytes, head_of(contents).size);
    if (bz_is_lfs_pointer(contents))
        return (file_kind){"a Git LFS pointer", "; fetch the real file with `git lfs pull`"};
    if (bz_contains_caseless(head, "<!doctype html") || bz_contains_caseless(head, "<html"))
        return (file_kind){"an HTML page", "; download the raw file, not the page that shows it"};
    return (file_kind){head[strspn(head, " \t\r\n")] == '{' ? "JSON text" : "a text file", ""};
}

static file_kind kind_of(bz_span contents) {
    if (contents.size == 0)
        return (file_kind){"an empty file", ""};
    if (bz_is_npy(contents))
        return (file_kind){"a NumPy array (.npy)", ""};
    if (bz_is_safetensors(contents))
        return (file_kind){"a safetensors file", "; it holds weights but no graph"};
    if (bz_is_npz(contents))
        return (file_kind){"a NumPy archive (.npz)", ""};
    if (is_zip(contents))
        return head_holds(contents, ".pkl") || head_holds(contents, "/data/") ? pytorch
                                                                              : (file_kind){"a zip archive", unpack};
    if (bz_span_starts(contents, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")) /* torch.save's number, before it used zip */
        return pytorch;
    if (contents.size > 1 && contents.bytes[0] == '\x80' && contents.bytes[1] >= 2 && contents.bytes[1] <= 5)
        return (file_kind){"a Python pickle", ""};
    for (size_t i = 0; i < BZ_COUNT(signatures); i++)
        if (has_at(contents, signatures[i].offset, signatures[i].magic))
            return signatures[i].kind;
    return is_text(contents) ? kind_of_text(contents) : (file_kind){0};
}

bool bz_explain_wrong_kind(bz_span contents, const char *expected, braze_status status, bz_error *err) {
    file_kind kind = kind_of(contents);
    if (kind.name)
        bz_error_set(err, status, "found %s, but expected %s%s", kind.name, expected, kind.advice);
    return kind.name != NULL;
}
