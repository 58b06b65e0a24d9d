// Streams and events. Work is done as it is queued, except for the writes that a test defers: each of those
// is done at the last moment that CUDA's ordering allows, so a reader that fails to wait for it sees NaN.
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "standin.hpp"

namespace {

struct Write {
    void* target;
    std::vector<char> bytes;  // empty once it is done
};

std::mutex mutex;
std::vector<Write> writes;
// For a stream or an event, the indices of the writes that come before it.
std::map<void*, std::set<std::size_t>> awaited;

void perform(Write& write) {
    std::copy(write.bytes.begin(), write.bytes.end(), static_cast<char*>(write.target));
    write.bytes.clear();
}

int create(void** handle) {
    *handle = new char;
    return SUCCESS;
}

}  // namespace

void catch_up(void* stream) {
    std::lock_guard lock(mutex);
    for (std::size_t index : awaited[stream]) perform(writes[index]);
}

EXPORT void standin_write_late(void* stream, void* target, const char* source, std::size_t bytes) {
    require_allocated(target, bytes, "target of a late write");
    std::lock_guard lock(mutex);
    awaited[stream].insert(writes.size());
    writes.push_back({target, {source, source + bytes}});
}

EXPORT int cuStreamCreate(void** stream) { return create(stream); }
EXPORT int cuEventCreate(void** event) { return create(event); }

EXPORT int cuEventRecord(void* event, void* stream) {
    std::lock_guard lock(mutex);
    awaited[event] = awaited[stream];
    return SUCCESS;
}

EXPORT int cuStreamWaitEvent(void* stream, void* event) {
    std::lock_guard lock(mutex);
    awaited[stream].insert(awaited[event].begin(), awaited[event].end());
    return SUCCESS;
}

EXPORT int cuStreamSynchronize(void* stream) {
    catch_up(stream);
    return SUCCESS;
}

EXPORT int cuEventSynchronize(void* event) { return cuStreamSynchronize(event); }
EXPORT int cuEventQuery(void* event) { return cuStreamSynchronize(event); }

EXPORT int cuCtxSynchronize() {
    std::lock_guard lock(mutex);
    for (Write& write : writes) perform(write);
    return SUCCESS;
}
