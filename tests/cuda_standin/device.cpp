// The driver's account of one GPU.
#include <cstdio>
#include <cstdlib>

#include "standin.hpp"

int setting(const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value ? std::atoi(value) : otherwise;
}

void require(bool holds, const char* what) {
    if (holds) return;
    std::fprintf(stderr, "CUDA stand-in: invalid %s\n", what);
    std::abort();
}

EXPORT int cuInit() {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? NO_DEVICE : SUCCESS;
}

EXPORT int cuDriverGetVersion(int* version) {
    *version = setting("STANDIN_DRIVER", 13000);
    return SUCCESS;
}

EXPORT int cuDeviceGetCount(int* count) {
    *count = 1;
    return SUCCESS;
}

EXPORT int cuDeviceGet(int* device, int ordinal) {
    *device = ordinal;
    return ordinal == 0 ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuDeviceGetAttribute(int* value, int attribute) {
    enum {
        MULTIPROCESSOR_COUNT = 16,
        MEMORY_CLOCK_RATE = 36,
        GLOBAL_MEMORY_BUS_WIDTH = 37,
        COMPUTE_CAPABILITY_MAJOR = 75,
        COMPUTE_CAPABILITY_MINOR = 76,
        SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO = 87,
        MEMORY_POOLS_SUPPORTED = 115,
    };
    // The figures of a data-centre card for x.0, and those of a small one otherwise.
    const int sm = architecture();
    const bool large = sm % 10 == 0;
    switch (attribute) {
    case MULTIPROCESSOR_COUNT: *value = sm == 90 ? 132 : large ? 108 : 40; break;
    case MEMORY_CLOCK_RATE: *value = large ? 1'593'000 : 5'001'000; break;
    case GLOBAL_MEMORY_BUS_WIDTH: *value = large ? 5120 : 256; break;
    case COMPUTE_CAPABILITY_MAJOR: *value = sm / 10; break;
    case COMPUTE_CAPABILITY_MINOR: *value = sm % 10; break;
    case SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: *value = large ? 2 : 32; break;
    case MEMORY_POOLS_SUPPORTED: *value = has_pools(); break;
    default: return INVALID_VALUE;
    }
    return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxRetain(void** context) {
    constexpr int DEVICE_UNAVAILABLE = 46;
    static char primary;
    *context = &primary;
    return setting("STANDIN_TAKEN", 0) ? DEVICE_UNAVAILABLE : static_cast<int>(SUCCESS);
}

EXPORT int cuCtxPushCurrent_v2() { return SUCCESS; }
EXPORT int cuCtxPopCurrent_v2() { return SUCCESS; }
