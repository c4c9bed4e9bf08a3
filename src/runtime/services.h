/* The one table of services for host operators. */
#ifndef BZ_RUNTIME_SERVICES_H
#define BZ_RUNTIME_SERVICES_H

#include "lower/services.h"

extern const bz_host_services bz_services;

#endif
