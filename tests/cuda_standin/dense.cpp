// cuBLAS and cuSOLVER, through OpenBLAS.
#include "standin.hpp"

extern "C" {
void scipy_cblas_sgemm(int, int, int, int, int, int, float, const float*, int, const float*, int, float,
                       float*, int);
void scipy_cblas_dgemm(int, int, int, int, int, int, double, const double*, int, const double*, int, double,
                       double*, int);
int scipy_LAPACKE_dsyevd(int, char, char, int, double*, int, double*);
int scipy_LAPACKE_dgeqrf(int, int, int, double*, int, double*);
}

constexpr int COLUMN_MAJOR = 102;
constexpr int CUBLAS_INVALID_VALUE = 7;
constexpr int CUSOLVER_INVALID_VALUE = 3;

static int cblas_operation(bool transposed) { return transposed ? 112 : 111; }

void gemm(i64 m, i64 n, i64 k, Operand<float> a, Operand<float> b, float* c, i64 ldc) {
    scipy_cblas_sgemm(COLUMN_MAJOR, cblas_operation(a.transposed), cblas_operation(b.transposed), m, n, k, 1,
                      a.start, a.leading_dimension, b.start, b.leading_dimension, 0, c, ldc);
}

void gemm(i64 m, i64 n, i64 k, Operand<double> a, Operand<double> b, double* c, i64 ldc) {
    scipy_cblas_dgemm(COLUMN_MAJOR, cblas_operation(a.transposed), cblas_operation(b.transposed), m, n, k, 1,
                      a.start, a.leading_dimension, b.start, b.leading_dimension, 0, c, ldc);
}

int syevd(i64 n, double* a, i64 lda, double* ascending_values) {
    return scipy_LAPACKE_dsyevd(COLUMN_MAJOR, 'V', 'L', n, a, lda, ascending_values);
}

int geqrf(i64 m, i64 n, double* a, i64 lda, double* tau) {
    return scipy_LAPACKE_dgeqrf(COLUMN_MAJOR, m, n, a, lda, tau);
}

EXPORT int cublasCreate_v2(Handle** handle) {
    *handle = new Handle;
    return SUCCESS;
}

EXPORT int cublasSetStream_v2(Handle* handle, void* stream) {
    handle->stream = stream;
    return SUCCESS;
}

// Whether the leading dimension suits op(X) of this shape, whose cells must be allocated.
template <class T> static bool is_valid(Operand<T> x, i64 rows, i64 columns) {
    if (x.transposed) std::swap(rows, columns);
    if (x.leading_dimension < std::max<i64>(rows, 1)) return false;
    require_allocated(x.start, sizeof(T) * ((columns - 1) * x.leading_dimension + rows), "operand of cuBLAS");
    return true;
}

EXPORT int cublasGemmStridedBatchedEx_64(Handle* handle, int transa, int transb, i64 m, i64 n, i64 k,
                                         const void* alpha, const void* a, int type, i64 lda, i64 stride_a,
                                         const void* b, int, i64 ldb, i64 stride_b, const void* beta, void* c,
                                         int, i64 ldc, i64 stride_c, i64 count) {
    constexpr int CUDA_R_32F = 0;
    catch_up(handle->stream);
    auto multiply = [&](auto zero) -> int {
        using T = decltype(zero);
        require(*static_cast<const T*>(alpha) == 1 && *static_cast<const T*>(beta) == 0, "alpha or beta");
        for (i64 i = 0; i < count; i++) {
            Operand<T> left{static_cast<const T*>(a) + i * stride_a, lda, transa != 0};
            Operand<T> right{static_cast<const T*>(b) + i * stride_b, ldb, transb != 0};
            T* out = static_cast<T*>(c) + i * stride_c;
            if (!is_valid(left, m, k) || !is_valid(right, k, n) ||
                !is_valid(Operand<T>{out, ldc, false}, m, n))
                return CUBLAS_INVALID_VALUE;
            gemm(m, n, k, left, right, out, ldc);
        }
        return SUCCESS;
    };
    return type == CUDA_R_32F ? multiply(0.0f) : multiply(0.0);
}

EXPORT int cusolverDnCreate(Handle** handle) { return cublasCreate_v2(handle); }
EXPORT int cusolverDnCreateParams(Handle** parameters) { return cublasCreate_v2(parameters); }
EXPORT int cusolverDnSetStream(Handle* handle, void* stream) { return cublasSetStream_v2(handle, stream); }

static int workspace(i64 rows, i64 lda, std::size_t* on_device, std::size_t* on_host) {
    *on_device = 8;
    *on_host = 0;
    return lda < std::max<i64>(rows, 1) ? CUSOLVER_INVALID_VALUE : static_cast<int>(SUCCESS);
}

EXPORT int cusolverDnXsyevd_bufferSize(Handle*, void*, int, int, i64 n, int, void*, i64 lda, int, void*, int,
                                       std::size_t* on_device, std::size_t* on_host) {
    return workspace(n, lda, on_device, on_host);
}

EXPORT int cusolverDnXsyevd(Handle* handle, void*, int, int, i64 n, int, double* a, i64 lda, int,
                            double* values, int, void*, std::size_t, void*, std::size_t, int* info) {
    require_allocated(a, sizeof(double) * lda * n, "matrix of syevd");
    require_allocated(values, sizeof(double) * n, "values of syevd");
    catch_up(handle->stream);
    *info = syevd(n, a, lda, values);
    return SUCCESS;
}

EXPORT int cusolverDnXgeqrf_bufferSize(Handle*, void*, i64 m, i64, int, void*, i64 lda, int, void*, int,
                                       std::size_t* on_device, std::size_t* on_host) {
    return workspace(m, lda, on_device, on_host);
}

EXPORT int cusolverDnXgeqrf(Handle* handle, void*, i64 m, i64 n, int, double* a, i64 lda, int, double* tau,
                            int, void*, std::size_t, void*, std::size_t, int* info) {
    require_allocated(a, sizeof(double) * lda * n, "matrix of geqrf");
    require_allocated(tau, sizeof(double) * std::min(m, n), "reflectors of geqrf");
    catch_up(handle->stream);
    // LAPACKE refuses a NaN, which cuSOLVER lets through.
    geqrf(m, n, a, lda, tau);
    *info = 0;
    return SUCCESS;
}
