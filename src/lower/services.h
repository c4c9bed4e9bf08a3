/* What host operators need of the layers beside and above this one. The runtime supplies it. */
#ifndef BZ_LOWER_SERVICES_H
#define BZ_LOWER_SERVICES_H

#include "lower/segment.h"

typedef struct bz_host_services {
    /* bz_caffe2_save */
    bool (*save)(const bz_model *net, braze_string location, size_t count, const braze_string *names,
                 const bz_tensor *tensors, bz_error *err);
} bz_host_services;

#endif
