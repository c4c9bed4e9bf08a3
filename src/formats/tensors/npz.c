/* NumPy's .npz: a zip archive of .npy files, stored or deflated. zlib is opened only when one is deflated. */
#include "formats/file_kind.h"
#include "formats/tensors/tensor_file.h"
#include "os/library.h"
#include "os/module.h"

#include <limits.h>

enum { END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56, ENTRY_SIZE = 46, LOCAL_SIZE = 30, LONGEST_COMMENT = 0xffff };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED = 1, ZIP64_EXTRA = 1 };
enum { BEST_DEFLATE_RATIO = 1032 }; /* 258 bytes from two bits */

typedef struct member {
    bz_span name, data;
    uint64_t method, flags, crc, size, stored_size, offset;
} member;

/* zlib's z_stream. */
typedef struct zlib_stream {
    const char *next_in;
    unsigned avail_in;
    unsigned long total_in;
    char *next_out;
    unsigned avail_out;
    unsigned long total_out;
    void *message, *state, *allocate, *release, *opaque;
    int data_type;
    unsigned long adler, reserved;
} zlib_stream;
enum { ZLIB_OK = 0, ZLIB_END = 1, ZLIB_RAW_WINDOW = -15 };

static bool damaged(const char *what, bz_error *err) {
    return bz_fail(err, BRAZE_BAD_FILE, "the archive is truncated or damaged: %s", what);
}

/* A little-endian number, which the caller knows to be inside. */
static uint64_t number_at(bz_span record, size_t offset, size_t size) {
    uint64_t number = 0;
    memcpy(&number, record.bytes + offset, size);
    return number;
}

/* The rest of the file from `offset`, if a record with that mark and at least that size is there. */
static bool record_at(bz_span file, uint64_t offset, const char *mark, size_t size, bz_span *record) {
    if (offset > file.size || file.size - offset < size)
        return false;
    *record = bz_span_after(file, offset);
    return bz_span_starts(*record, mark);
}

static bool find_directory(bz_span file, uint64_t *offset, uint64_t *count, bz_error *err) {
    for (size_t back = END_SIZE; back <= file.size && back <= END_SIZE + LONGEST_COMMENT; back++) {
        bz_span end, locator;
        if (!record_at(file, file.size - back, "PK\5\6", END_SIZE, &end))
            continue;
        *count = number_at(end, 10, 2);
        *offset = number_at(end, 16, 4);
        if (record_at(file, file.size - back - LOCATOR_SIZE, "PK\6\7", LOCATOR_SIZE, &locator) &&
            record_at(file, number_at(locator, 8, 8), "PK\6\6", END64_SIZE, &end)) {
            *count = number_at(end, 32, 8);
            *offset = number_at(end, 48, 8);
        }
        return true;
    }
    return damaged("it has no directory at its end", err);
}

/* Numbers too large for their own field are in an extra one, in this order. */
static void read_zip64(bz_span extras, member *m) {
    uint64_t *const fields[] = {&m->size, &m->stored_size, &m->offset};
    while (extras.size >= 4 && number_at(extras, 2, 2) <= extras.size - 4) {
        size_t end = 4 + number_at(extras, 2, 2), at = 4;
        for (size_t i = 0; number_at(extras, 0, 2) == ZIP64_EXTRA && i < BZ_COUNT(fields); i++)
            if (*fields[i] == UINT32_MAX && at + 8 <= end) {
                *fields[i] = number_at(extras, at, 8);
                at += 8;
            }
        extras = bz_span_after(extras, end);
    }
}

/* Reads the directory's entry at `*offset`, and moves that to the next. */
static bool read_entry(bz_span file, uint64_t *offset, member *m, bz_error *err) {
    bz_span entry, local;
    if (!record_at(file, *offset, "PK\1\2", ENTRY_SIZE, &entry))
        return damaged("its directory lacks an entry", err);
    size_t name_size = number_at(entry, 28, 2), extras_size = number_at(entry, 30, 2);
    if (ENTRY_SIZE + name_size + extras_size > entry.size)
        return damaged("an entry of its directory is cut short", err);
    *offset += ENTRY_SIZE + name_size + extras_size + number_at(entry, 32, 2);
    *m = (member){.name = {entry.bytes + ENTRY_SIZE, name_size},
                  .flags = number_at(entry, 8, 2),
                  .method = number_at(entry, 10, 2),
                  .crc = number_at(entry, 16, 4),
                  .stored_size = number_at(entry, 20, 4),
                  .size = number_at(entry, 24, 4),
                  .offset = number_at(entry, 42, 4)};
    read_zip64((bz_span){m->name.bytes + name_size, extras_size}, m);
    if (!record_at(file, m->offset, "PK\3\4", LOCAL_SIZE, &local))
        return damaged("a member is not where the directory says", err);
    size_t start = LOCAL_SIZE + number_at(local, 26, 2) + number_at(local, 28, 2);
    if (start > local.size || m->stored_size > local.size - start)
        return damaged("a member goes past its end", err);
    m->data = (bz_span){local.bytes + start, m->stored_size};
    return true;
}

static unsigned at_most_uint(uint64_t size) { return size < UINT_MAX ? (unsigned)size : UINT_MAX; }

static bool inflate_with(void *zlib, const member *m, char *out, bz_error *err) {
    int (*begin)(zlib_stream *, int, const char *, int) =
        (int (*)(zlib_stream *, int, const char *, int))bz_library_symbol(zlib, "inflateInit2_");
    int (*inflate)(zlib_stream *, int) = (int (*)(zlib_stream *, int))bz_library_symbol(zlib, "inflate");
    int (*end)(zlib_stream *) = (int (*)(zlib_stream *))bz_library_symbol(zlib, "inflateEnd");
    zlib_stream stream = {.next_in = m->data.bytes, .next_out = out};
    if (!begin || !inflate || !end || begin(&stream, ZLIB_RAW_WINDOW, "1", sizeof stream) != ZLIB_OK)
        return bz_fail(err, BRAZE_BAD_FILE, "libz.so.1 did not start");
    int status = ZLIB_OK;
    while (status == ZLIB_OK) {
        stream.avail_in = at_most_uint(m->data.size - stream.total_in);
        stream.avail_out = at_most_uint(m->size - stream.total_out);
        status = inflate(&stream, 0);
    }
    bool whole = status == ZLIB_END && stream.total_out == m->size;
    end(&stream);
    return whole || damaged("the member does not inflate to its size", err);
}

static char *inflate_member(const member *m, bz_error *err) {
    if (m->size / BEST_DEFLATE_RATIO > m->data.size) {
        damaged("the member claims more bytes than it can inflate to", err);
        return NULL;
    }
    void *zlib = bz_module_open("libz.so.1", false); /* it stays, for the next member */
    if (!zlib) {
        bz_error_set(err, BRAZE_UNSUPPORTED,
                     "it is compressed, and libz.so.1 is missing: install zlib, or use numpy.savez");
        return NULL;
    }
    char *out = bz_allocate(1, m->size, err);
    if (out && !inflate_with(zlib, m, out, err)) {
        bz_free(out);
        out = NULL;
    }
    return out;
}

static uint32_t crc32_of(bz_span data) {
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t i = 0; i < BZ_COUNT(table); i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320U : 0);
    }
    for (size_t i = 0; i < data.size; i++)
        crc = crc >> 8 ^ table[(crc ^ (uint8_t)data.bytes[i]) & 0xff];
    return ~crc;
}

static bool add_array(const member *m, bz_span data, braze_dtype raw_type, bz_bundle *bundle, bz_error *err) {
    if (crc32_of(data) != m->crc)
        return damaged("the member's checksum is wrong", err);
    if (!bz_is_npy(data))
        return bz_fail(err, BRAZE_BAD_FILE, "it is not a NumPy array");
    bz_span name = {m->name.bytes, m->name.size - strlen(".npy")};
    return bz_bundle_add(bundle, name, bz_npy_parse(data, raw_type, err), err);
}

static bool read_member(const member *m, braze_dtype raw_type, bz_bundle *bundle, bz_error *err) {
    if (m->flags & ENCRYPTED || (m->method != STORED && m->method != DEFLATED))
        return bz_fail(err, BRAZE_UNSUPPORTED, "it is encrypted, or compressed by another method than deflate");
    if (m->method == STORED)
        return add_array(m, m->data, raw_type, bundle, err);
    char *inflated = inflate_member(m, err);
    bool ok = inflated && add_array(m, (bz_span){inflated, m->size}, raw_type, bundle, err);
    bz_free(inflated);
    return ok;
}

bool bz_npz_parse(bz_span contents, braze_dtype raw_type, bz_bundle *bundle, bz_error *err) {
    uint64_t offset = 0, count = 0, stored = 0;
    if (!find_directory(contents, &offset, &count, err))
        return false;
    for (uint64_t i = 0; i < count; i++) {
        member m = {0};
        if (!read_entry(contents, &offset, &m, err))
            return false;
        stored += m.data.size;
        if (stored > contents.size)
            return damaged("its members overlap", err);
        bool is_array = m.name.size >= 4 && bz_span_is(bz_span_after(m.name, m.name.size - 4), ".npy");
        if (is_array && !read_member(&m, raw_type, bundle, err))
            return bz_fail_in(err, "%.*s", BZ_SHOW(m.name));
    }
    return true;
}
