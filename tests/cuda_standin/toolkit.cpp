// What differs between releases of the CUDA toolkit. It is compiled for each, with RELEASE as 12040 for 12.4.
// NVRTC's "machine code" is the source, from which launch.cpp reads the macros.
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "standin.hpp"

namespace {

constexpr int NVRTC_ERROR_INVALID_OPTION = 5;

// Returns their number.
int supported_architectures(int* list) {
    constexpr struct {
        int sm, first_release, last_release;
    } KNOWN[] = {{60, 0, 12090}, {70, 0, 12090}, {75, 0, 99000},      {80, 0, 99000},     {86, 0, 99000},
                 {89, 0, 99000}, {90, 0, 99000}, {100, 12080, 99000}, {120, 12080, 99000}};
    int count = 0;
    for (auto known : KNOWN)
        if (known.first_release <= RELEASE && RELEASE <= known.last_release) list[count++] = known.sm;
    return count;
}

constexpr int MAX_ARCHITECTURES = 16;

}  // namespace

EXPORT int nvrtcVersion(int* major, int* minor) {
    *major = RELEASE / 1000;
    *minor = RELEASE % 1000 / 10;
    return SUCCESS;
}

EXPORT int cublasGetProperty(int property, int* value) {
    constexpr int MAJOR_VERSION = 0;
    *value = property == MAJOR_VERSION ? RELEASE / 1000 : 0;
    return SUCCESS;
}

EXPORT int nvrtcGetNumSupportedArchs(int* count) {
    int list[MAX_ARCHITECTURES];
    *count = supported_architectures(list);
    return SUCCESS;
}

EXPORT int nvrtcGetSupportedArchs(int* list) {
    supported_architectures(list);
    return SUCCESS;
}

EXPORT int nvrtcCreateProgram(char** program, const char* source) {
    *program = strdup(source);
    return SUCCESS;
}

EXPORT int nvrtcDestroyProgram(char** program) {
    std::free(*program);
    return SUCCESS;
}

EXPORT int nvrtcCompileProgram(char*, int count, const char* const* options) {
    // The real one has this fault before 12.6.2.
    if (RELEASE < 12070) uselocale(newlocale(LC_ALL_MASK, "C", nullptr));
    int target = 0;
    for (int i = 0; i < count; i++) std::sscanf(options[i], "--gpu-architecture=sm_%d", &target);
    int list[MAX_ARCHITECTURES];
    int* end = list + supported_architectures(list);
    return std::find(list, end, target) == end ? NVRTC_ERROR_INVALID_OPTION : static_cast<int>(SUCCESS);
}

static const char LOG[] = "invalid value for --gpu-architecture";

EXPORT int nvrtcGetProgramLogSize(char*, std::size_t* size) {
    *size = sizeof LOG;
    return SUCCESS;
}

EXPORT int nvrtcGetProgramLog(char*, char* log) {
    std::strcpy(log, LOG);
    return SUCCESS;
}

EXPORT int nvrtcGetCUBINSize(char* program, std::size_t* size) {
    *size = std::strlen(program) + 1;
    return SUCCESS;
}

EXPORT int nvrtcGetCUBIN(char* program, char* code) {
    std::strcpy(code, program);
    return SUCCESS;
}
