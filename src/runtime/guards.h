/* For debugging: a device whose fresh memory is junk, with guard bytes at both ends of each allocation. */
#ifndef BZ_RUNTIME_GUARDS_H
#define BZ_RUNTIME_GUARDS_H

#include "engine/device.h"

/* Call it before the device has allocated anything. It lasts until the device is closed. */
bool bz_guard_memory(bz_device *device, bz_error *err);
bool bz_has_guards(const bz_device *device);
/* Fails if something has written just outside an allocation. True for a device with no guards. */
bool bz_check_guards(bz_device *device, bz_error *err);

#endif
