/* The insides of a workspace.
 *
 * A net's inner blobs, those that it writes and then reads again, would stop its kernels from fusing, and are seldom
 * wanted. So a run leaves them pending, and the net keeps that run's inputs. The first use of one repeats the run to
 * compute them all, and from then on the net computes that one as it goes. */
#ifndef BZ_WORKSPACE_STATE_H
#define BZ_WORKSPACE_STATE_H

#include "runtime/state.h"
#include "workspace/workspace.h"

typedef struct bz_kept_net bz_kept_net;

typedef struct bz_blob {
    const char *name;
    braze_value *value;   /* NULL while it is pending, or until something writes it */
    bz_kept_net *maker;   /* the net that left it pending, and can compute it */
    int inner;            /* its place among that net's inner blobs */
    uint64_t version;     /* counts the writes */
    struct bz_blob *pair; /* its scale and zero point, if it ever had them */
} bz_blob;

/* An open device, as a model with no operators. Nets borrow it, and its context moves blobs. */
typedef struct bz_home {
    char name[16]; /* as nets ask for it */
    braze_context *context;
} bz_home;

struct braze_workspace {
    braze_options options;
    BZ_LIST(bz_home) homes;      /* the default first */
    BZ_LIST(bz_kept_net *) nets; /* the latest used last */
    bz_table by_name;
    BZ_LIST(bz_blob *) blobs;
    BZ_LIST(const char *) names[2]; /* of the blobs that users see, and of the counters */
    bz_watch watch;                 /* around those of its nets */
    uint64_t entropy, nets_read;
    bz_arena arena;
};

/* workspace.c */
/* Made, with no value, if it is new. */
bz_blob *bz_blob_named(braze_workspace *workspace, const char *name, bz_error *err);
/* Takes over `value`, which is NULL for a blob that is to be pending. bz_blobs_reserve must have made room. */
void bz_blob_write(braze_workspace *workspace, bz_blob *blob, braze_value *value);
/* Makes sure that `count` writes cannot fail. */
bool bz_blobs_reserve(braze_workspace *workspace, size_t count, bz_error *err);
/* The context of the device that `name` asks for, unless the options name one. "" is the default. */
braze_context *bz_home_named(braze_workspace *workspace, const char *name, bz_error *err);
/* A new reference to `value` in host memory, or on the device of `home` if that is not NULL. */
braze_value *bz_workspace_move(braze_workspace *workspace, braze_value *value, braze_context *home, bz_error *err);

/* workspace/nets.c */
/* Computes the blob if it is pending. */
bool bz_blob_settle(bz_blob *blob, bz_error *err);
void bz_kept_net_destroy(bz_kept_net *net);

#endif
