// What the parts of the stand-in share. Each exported function has the name and the parameters that NVIDIA
// documents, with enumerations as int. Parameters after the last one that is used may be left out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#define EXPORT extern "C" __attribute__((visibility("default")))

using i64 = std::int64_t;
using u64 = std::uint64_t;

// The driver's status codes.
enum Status { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_SUPPORTED = 801 };

constexpr std::size_t DEVICE_MEMORY = std::size_t{8} << 30;

// An integer from the environment.
int setting(const char* name, int otherwise);

inline int architecture() { return setting("STANDIN_SM", 80); }
inline bool has_pools() { return setting("STANDIN_POOLS", 1); }

// Ends the process where a GPU would fault or compute garbage.
void require(bool holds, const char* what);

// The bytes must lie within one live allocation.
void require_allocated(const void* start, std::size_t bytes, const char* what);

// Does the deferred writes that `stream` waits for. All other work on a stream follows this, at once.
void catch_up(void* stream);

// A handle of cuBLAS, cuSOLVER or cuSPARSE.
struct Handle {
    void* stream = nullptr;
};

// An operand of a column-major product.
template <class T> struct Operand {
    const T* start;
    i64 leading_dimension;
    bool transposed;
};

// C = op(A) op(B), column-major, with C of m × n.
void gemm(i64 m, i64 n, i64 k, Operand<float> a, Operand<float> b, float* c, i64 ldc);
void gemm(i64 m, i64 n, i64 k, Operand<double> a, Operand<double> b, double* c, i64 ldc);

// LAPACK's, on column-major matrices. They return its `info`.
int syevd(i64 n, double* a, i64 lda, double* ascending_values);
int geqrf(i64 m, i64 n, double* a, i64 lda, double* tau);
