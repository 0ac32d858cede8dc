/* What a simulated rig needs beyond dg_device.h, as ctypes cannot see a struct's layout. */
#include "dg_device.h"

size_t dg_host_device_size(void) { return sizeof(dg_device); }
uint8_t dg_host_mode(const dg_device *device) { return device->safety.mode; }
uint8_t dg_host_fault(const dg_device *device) { return device->safety.fault.cause; }
uint8_t dg_host_culprit(const dg_device *device) { return device->safety.fault.culprit; }
