/* ImageDecoder, through libvips, which is opened when the first image comes. Images are decoded in strips on the
 * calling thread, which keeps libvips from starting threads for most formats. */
#include "base/calls.h"
#include "lower/host.h"
#include "os/library.h"
#include "os/lock.h"
#include "os/process.h"

/* The last three are GLib's. */
#define VIPS_CALLS(X)                                                                                            \
    X(int, vips_init, const char *)                                                                              \
    X(void *, vips_image_new_from_buffer, const void *, size_t, const char *, ...)                               \
    X(const char *, vips_foreign_find_load_buffer, const void *, size_t)                                         \
    X(int, vips_colourspace, void *, void **, int, ...)                                                          \
    X(int, vips_image_get_width, const void *)                                                                   \
    X(int, vips_image_get_height, const void *)                                                                  \
    X(int, vips_image_get_bands, const void *)                                                                   \
    X(int, vips_image_get_format, const void *)                                                                  \
    X(void, vips_cache_set_max, int)                                                                             \
    X(void *, vips_region_new, void *)                                                                           \
    X(uint8_t *, vips_region_fetch, void *, int, int, int, int, size_t *)                                        \
    X(void, vips_error_clear, void)                                                                              \
    X(unsigned, g_log_set_handler, const char *, int, void (*)(const char *, int, const char *, void *), void *) \
    X(void, g_object_unref, void *)                                                                              \
    X(void, g_free, void *)

enum { VIPS_FORMAT_UCHAR = 0, VIPS_INTERPRETATION_SRGB = 22, G_LOG_LEVEL_WARNING = 1 << 4 };
enum { RGB, BGR, GRAYSCALE };

static bz_library library;
static struct { VIPS_CALLS(BZ_CALL_POINTER) } vips;

static bz_version version(void *handle) {
    int (*get)(int) = (int (*)(int))bz_library_symbol(handle, "vips_version");
    return get ? (bz_version){get(0), get(1), get(2)} : (bz_version){0};
}

static void ignore_warning(const char *domain, int level, const char *message, void *state) {
    (void)domain, (void)level, (void)message, (void)state;
}

static void load(void) {
    static const char *const names[] = {VIPS_CALLS(BZ_CALL_NAME)};
    static const bz_library_spec spec = {.title = "libvips",
                                         .files = {"libvips.so.42"},
                                         .is_system = true,
                                         .version = version,
                                         .minimum = {8, 12},
                                         .advice = "install libvips42"};
    if (!bz_library_open(&library, &spec) || !bz_library_bind(&library, (const void *)names, &vips, sizeof vips))
        return;
    vips.g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, ignore_warning, NULL);
    if (vips.vips_init("braze") != 0) {
        bz_error_set(&library.failure, BRAZE_UNSUPPORTED, "libvips at %s failed to start", library.path);
        library.handle = NULL;
        return;
    }
    vips.vips_cache_set_max(0); /* or it would keep decoders, with their threads and pointers to our callers' bytes */
}

static bool is_webp(const char *bytes, size_t size) {
    return size >= 12 && memcmp(bytes, "RIFF", 4) == 0 && memcmp(bytes + 8, "WEBP", 4) == 0;
}

/* For WebP libvips does keep threads, and in a child of fork it would wait for them for ever. */
static bool has_its_threads(void) {
    static _Atomic int64_t owner;
    int64_t first = 0;
    return atomic_compare_exchange_strong(&owner, &first, bz_process_id()) || first == bz_process_id();
}

/* Only the formats that ONNX names reach libvips, which would also render PDF, SVG and much else. */
static bool is_named_format(const char *bytes, size_t size) {
    static const braze_string signatures[] = {{"BM", 2},    {"\xff\xd8\xff", 3},     {"\x89PNG", 4},       {"II*\0", 4},
                                              {"MM\0*", 4}, {"\xff\x4f\xff\x51", 4}, {"\0\0\0\x0cjP  ", 8}};
    if (size < 8)
        return false;
    for (size_t i = 0; i < BZ_COUNT(signatures); i++)
        if (memcmp(bytes, signatures[i].bytes, signatures[i].size) == 0)
            return true;
    return (bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') || is_webp(bytes, size);
}

/* A file can start as one format, and hold another that libvips would prefer. It finds no loader for PNM in this way.
 */
static bool has_named_loader(const void *bytes, size_t size) {
    static const char *const loaders[] = {"Jpeg", "Png", "Tiff", "Webp", "Jp2k", "Ppm", "Magick"};
    const char *found = vips.vips_foreign_find_load_buffer(bytes, size);
    for (size_t i = 0; found && i < BZ_COUNT(loaders); i++)
        if (strstr(found, loaders[i]))
            return true;
    return !found;
}

/* Alpha is dropped. Grey is ITU-R 601's luma, in 16-bit fixed point. */
static void store_pixels(const uint8_t *from, int64_t count, int bands, int format, uint8_t *to) {
    for (int64_t i = 0; i < count; i++, from += bands)
        if (format == GRAYSCALE)
            *to++ = (uint8_t)((from[0] * 19595 + from[1] * 38470 + from[2] * 7471 + 0x8000) >> 16);
        else
            for (int band = 0; band < 3; band++)
                *to++ = from[format == BGR ? 2 - band : band];
}

/* NULL if the image is damaged, or after rejecting. */
static braze_value *read_pixels(bz_site *n, void *image, int format) {
    enum { STRIP = 16 };
    int height = vips.vips_image_get_height(image), width = vips.vips_image_get_width(image);
    int bands = vips.vips_image_get_bands(image);
    if (bands < 3 || vips.vips_image_get_format(image) != VIPS_FORMAT_UCHAR)
        return NULL;
    braze_value *y =
        bz_value_create_unset(BRAZE_UINT8, 3, (int64_t[]){height, width, format == GRAYSCALE ? 1 : 3}, n->error);
    void *region = y ? vips.vips_region_new(image) : NULL;
    bool ok = region != NULL;
    for (int top = 0; ok && top < height; top += STRIP) {
        int rows = (int)bz_min(STRIP, height - top);
        uint8_t *strip = vips.vips_region_fetch(region, 0, top, width, rows, &(size_t){0});
        if ((ok = strip != NULL))
            store_pixels(strip, (int64_t)rows * width, bands, format,
                         (uint8_t *)y->tensor.data + top * y->tensor.strides[0]);
        vips.g_free(strip);
    }
    if (region)
        vips.g_object_unref(region);
    if (!ok)
        bz_value_release(y);
    return ok ? y : NULL;
}

static braze_value *decode(bz_site *n, const void *bytes, size_t size, int format) {
    void *image = vips.vips_image_new_from_buffer(bytes, size, "[access=sequential,fail_on=truncated]", NULL);
    void *colours = NULL;
    braze_value *y = NULL;
    if (image && vips.vips_colourspace(image, &colours, VIPS_INTERPRETATION_SRGB, NULL) == 0) {
        y = read_pixels(n, colours, format);
        vips.g_object_unref(colours);
    }
    if (image)
        vips.g_object_unref(image);
    vips.vips_error_clear();
    return y;
}

/* As ONNX has it, what cannot be decoded gives an empty image. */
static void image_decoder(bz_site *n) {
    static bz_once once;
    int format = bz_attribute_word(n, "pixel_format", (const char *const[]){"RGB", "BGR", "Grayscale", NULL});
    const bz_tensor *x = bz_host_tensor(n, 0, BZ_INTEGERS);
    if (x && x->type != BRAZE_UINT8)
        bz_reject(n, BRAZE_BAD_INPUT, "the encoded image is %s, but must be uint8", bz_dtype(x->type)->name);
    bz_call_once(&once, load);
    if (!x || bz_rejected(n) || !bz_library_ready(&library, n->error))
        return;
    size_t size = (size_t)bz_tensor_count(x);
    if (is_webp(x->data, size) && !has_its_threads()) {
        bz_reject(n, BRAZE_UNSUPPORTED, "libvips cannot decode WebP in a fork of a process that has; spawn a new one");
        return;
    }
    braze_value *y =
        is_named_format(x->data, size) && has_named_loader(x->data, size) ? decode(n, x->data, size, format) : NULL;
    bz_host_out(n, 0, y ? y : bz_host_create(n, BRAZE_UINT8, 3, (int64_t[]){0, 0, format == GRAYSCALE ? 1 : 3}));
}

static const bz_operator rows[] = {{"ImageDecoder", 20, {1, 1}, .host = image_decoder}};

const bz_family bz_onnx_images = {"", rows, BZ_COUNT(rows)};
