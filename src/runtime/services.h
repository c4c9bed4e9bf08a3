/* The one table of services for host operators. */
#ifndef BZ_RUNTIME_SERVICES_H
#define BZ_RUNTIME_SERVICES_H

#include "formats/caffe2.h"
#include "lower/services.h"

static const bz_host_services bz_services = {bz_caffe2_save};

#endif
