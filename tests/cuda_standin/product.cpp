// The kernel of single.cu and double.cu: left · rightᵀ over each run of the shared axis. The products are
// exact to float64 rounding, so nothing here shows how tensor cores round.
#include <vector>

#include "kernels.hpp"

namespace {

// The shifted cells, row-major. `side` names the macro that starts with the stored type in double.cu.
template <class Real> std::vector<double> load(const Launch& launch, const View& x, const char* side) {
    std::vector<double> cells(x.rows * x.columns);
    auto read = [&](auto stored) {
        using Stored = decltype(stored);
        x.checked<Stored, Real>();
        for (i64 i = 0; i < x.rows; i++)
            for (i64 j = 0; j < x.columns; j++) cells[i * x.columns + j] = x.read<Stored, Real>(i, j);
    };
    if constexpr (std::is_same_v<Real, float>) {
        read(float{});
    } else {
        const std::string layout = launch.macro(side);
        with_type(layout.substr(0, layout.find(',')), read);
    }
    return cells;
}

// In the order of double.cu: four chains over each tile of `depth` cells.
double tiled_sum(const double* cells, i64 length, i64 depth) {
    double sum = 0;
    for (i64 first = 0; first < length; first += depth) {
        double chains[4] = {};
        for (i64 j = first; j < std::min(first + depth, length); j++) chains[j % 4] += cells[j];
        sum += (chains[0] + chains[1]) + (chains[2] + chains[3]);
    }
    return sum;
}

template <class Real> void multiply(Launch& launch) {
    constexpr bool SINGLE = std::is_same_v<Real, float>;
    // Rows of partial sums that each run writes.
    constexpr i64 SUM_ROWS = SINGLE ? 8 : 1;
    const View left = launch.next<View>();
    const View right = launch.next<View>();
    Real* parts = launch.next<Real*>();
    double* row_sums = launch.next<double*>();
    const i64 run_length = launch.next<i64>();

    const i64 m = left.rows;
    const i64 n = right.rows;
    const i64 depth = left.columns;
    const bool symmetric = launch.macro("SYMMETRIC") == "true";
    const i64 tile_depth = SINGLE ? 32 : std::stoi(launch.macro("DEPTH"));
    require_allocated(parts, sizeof(Real) * launch.blocks_y * m * n, "parts of a product");
    if (symmetric) require_allocated(row_sums, sizeof(double) * launch.blocks_y * SUM_ROWS * m, "row sums");

    const std::vector<double> a = load<Real>(launch, left, "LEFT");
    const std::vector<double> b = load<Real>(launch, right, "RIGHT");
    std::vector<double> c(m * n);
    for (i64 run = 0; run < launch.blocks_y; run++) {
        const i64 first = run * run_length;
        const i64 length = std::min(run_length, depth - first);
        gemm(n, m, length, {&b[first], depth, true}, {&a[first], depth, false}, c.data(), n);
        std::copy(c.begin(), c.end(), parts + run * m * n);
        if (!symmetric) continue;
        double* sums = row_sums + run * SUM_ROWS * m;
        std::fill_n(sums, SUM_ROWS * m, 0.0);
        for (i64 i = 0; i < m; i++) sums[i] = tiled_sum(&a[i * depth + first], length, tile_depth);
    }
}

}  // namespace

void kernel::product(Launch& launch) {
    with_float(launch.macro("REAL"), [&](auto real) { multiply<decltype(real)>(launch); });
}
