// The kernels of eigen.cu. The first solves the whole problem, and the others hand out its results.
#include <vector>

#include "kernels.hpp"

// In ascending order. One thread launches all three kernels.
static thread_local std::vector<double> values, vectors;

void kernel::reduce(Launch& launch) {
    const double* matrix = launch.next<const double*>();
    const i64 n = launch.next<i64>();
    const double scale = launch.next<double>();
    require_allocated(matrix, sizeof(double) * n * n, "matrix to reduce");
    vectors.assign(matrix, matrix + n * n);
    for (double& cell : vectors) cell *= scale;
    values.resize(n);
    require(syevd(n, vectors.data(), n, values.data()) == 0, "matrix to reduce");
}

void kernel::eigenvalues(Launch& launch) {
    launch.arguments += 2;  // the tridiagonal form and its order
    double* out = launch.next<double*>();
    require_allocated(out, sizeof(double) * values.size(), "eigenvalues");
    std::copy(values.rbegin(), values.rend(), out);
}

void kernel::eigenvectors(Launch& launch) {
    launch.arguments += 4;  // the tridiagonal form, its order, the values and the limit of a residual
    double* rows = launch.next<double*>();
    const i64 n = values.size();
    require_allocated(rows, sizeof(double) * launch.blocks_x * n, "eigenvectors");
    for (i64 i = 0; i < launch.blocks_x; i++) std::copy_n(&vectors[(n - 1 - i) * n], n, rows + i * n);
}
