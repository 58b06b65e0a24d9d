// Device memory, which is the host's, and the copies to and from it, which are counted.
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "standin.hpp"

namespace {

// The layout of `Copies` in gpu.py.
struct Copies {
    u64 calls, bytes;
    // The size of the first of the largest copies, and how it begins, which shows the layout of a matrix.
    u64 largest;
    double head[8];
};

std::mutex mutex;
std::map<const char*, std::size_t> allocations;
std::size_t used;
Copies uploads, downloads;

bool is_allocated(const void* start, std::size_t bytes) {
    std::lock_guard lock(mutex);
    const char* first = static_cast<const char*>(start);
    auto next = allocations.upper_bound(first);
    if (next == allocations.begin()) return false;
    auto [base, size] = *--next;
    return first + bytes <= base + size;
}

int copy(void* to, const void* from, std::size_t bytes, void* stream, Copies& count) {
    catch_up(stream);
    std::memcpy(to, from, bytes);
    std::lock_guard lock(mutex);
    count.calls += 1;
    count.bytes += bytes;
    if (bytes > count.largest) {
        count.largest = bytes;
        std::memcpy(count.head, from, std::min(bytes, sizeof count.head));
    }
    return SUCCESS;
}

}  // namespace

void require_allocated(const void* start, std::size_t bytes, const char* what) {
    require(bytes == 0 || is_allocated(start, bytes), what);
}

// Gives the copies since the last call.
EXPORT void standin_take_copies(Copies* to_device, Copies* to_host) {
    std::lock_guard lock(mutex);
    *to_device = uploads;
    *to_host = downloads;
    uploads = downloads = {};
}

EXPORT int cuMemAlloc_v2(char** start, std::size_t bytes) {
    constexpr std::size_t ALIGNMENT = 256;
    if (bytes == 0) return INVALID_VALUE;
    std::lock_guard lock(mutex);
    if (bytes > DEVICE_MEMORY - used) return OUT_OF_MEMORY;
    *start =
        static_cast<char*>(std::aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT));
    if (!*start) return OUT_OF_MEMORY;
    // These bytes are NaN in every float type.
    std::memset(*start, 0xff, bytes);
    allocations[*start] = bytes;
    used += bytes;
    return SUCCESS;
}

EXPORT int cuMemFree_v2(char* start) {
    std::lock_guard lock(mutex);
    auto freed = allocations.extract(start);
    require(!freed.empty(), "address to free");
    used -= freed.mapped();
    std::free(start);
    return SUCCESS;
}

EXPORT int cuDeviceTotalMem_v2(std::size_t* bytes) {
    *bytes = DEVICE_MEMORY;
    return SUCCESS;
}

EXPORT int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    std::lock_guard lock(mutex);
    *free = DEVICE_MEMORY - used;
    return cuDeviceTotalMem_v2(total);
}

EXPORT int cuPointerGetAttribute(int* ordinal, int, const void* address) {
    *ordinal = 0;
    return is_allocated(address, 1) ? SUCCESS : INVALID_VALUE;
}

static int pool_status() { return has_pools() ? SUCCESS : NOT_SUPPORTED; }

EXPORT int cuMemPoolCreate(void** pool) {
    *pool = &allocations;
    return pool_status();
}

// The pool reserves no more than is used.
EXPORT int cuMemPoolGetAttribute(void*, int, u64* bytes) {
    std::lock_guard lock(mutex);
    *bytes = used;
    return pool_status();
}

EXPORT int cuMemPoolSetAttribute() { return pool_status(); }
EXPORT int cuMemPoolTrimTo() { return pool_status(); }

EXPORT int cuMemAllocFromPoolAsync(char** start, std::size_t bytes) {
    return has_pools() ? cuMemAlloc_v2(start, bytes) : pool_status();
}

EXPORT int cuMemFreeAsync(char* start) { return has_pools() ? cuMemFree_v2(start) : pool_status(); }

EXPORT int cuMemHostAlloc(void** start, std::size_t bytes) {
    *start = std::malloc(bytes);
    return *start ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
    require_allocated(to, bytes, "target of an upload");
    return copy(to, from, bytes, stream, uploads);
}

EXPORT int cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
    require_allocated(from, bytes, "source of a download");
    return copy(to, from, bytes, stream, downloads);
}

EXPORT int cuMemsetD8Async(void* start, unsigned char byte, std::size_t bytes, void* stream) {
    require_allocated(start, bytes, "target of a fill");
    catch_up(stream);
    std::memset(start, byte, bytes);
    return SUCCESS;
}
