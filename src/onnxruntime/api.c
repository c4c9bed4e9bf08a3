/* The library's entry point, and the table of the API. */
#include "onnxruntime/layer.h"

#define RELEASE "1.32.0"

typedef void (*slot)(void);

/* These ignore their arguments, whatever they are: on every ABI here, the caller removes them. */
static void *give_nothing(void) { return NULL; }
static OrtStatus *lack_newer(void) { return ort_lack("A function of an API after version 28"); }
static OrtStatus *lack_compiler(void) { return ort_lack("OrtCompileApi"); }

#define IGNORE(...)
#define DEFINE_LACKING(name) \
    static OrtStatus *name(void) { return ort_lack(#name); }
ORT_SLOTS(IGNORE, IGNORE, DEFINE_LACKING, IGNORE)

#define SERVED(result, name, ...) (slot)(name),
#define LACKING(name) (slot)(name),
#define NOTHING(name) (slot) give_nothing,
#define EIGHT(item) item, item, item, item, item, item, item, item
#define THIRTY_TWO(function) \
    EIGHT((slot)(function)), EIGHT((slot)(function)), EIGHT((slot)(function)), EIGHT((slot)(function))

/* C#'s binding copies the whole table that it knows, and the compiler's, so neither has an empty slot. */
static const slot api[] = {ORT_SLOTS(SERVED, NOTHING, LACKING, NOTHING) THIRTY_TWO(lack_newer)};
static const slot compile_api[] = {(slot)give_nothing /* it releases */, THIRTY_TWO(lack_compiler)};

const OrtCompileApi *GetCompileApi(void) { return (const OrtCompileApi *)compile_api; }
const char *GetBuildInfoString(void) { return "Braze " BRAZE_VERSION ", standing in for onnxruntime " RELEASE; }

static const OrtApi *get_api(uint32_t version) {
    return version >= 1 && version <= ORT_VERSION ? (const OrtApi *)api : NULL;
}

static const char *get_version(void) { return RELEASE; }

BRAZE_API const OrtApiBase *OrtGetApiBase(void);
const OrtApiBase *OrtGetApiBase(void) {
    static const OrtApiBase base = {get_api, get_version};
    return &base;
}
