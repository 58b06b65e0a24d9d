// The kernels of cells.cu.
#include "kernels.hpp"

void kernel::copy(Launch& launch) {
    with_types(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const View from = launch.next<View>().checked<Stored, Real>();
        const View to = launch.next<View>().checked<Real>();
        for (i64 i = 0; i < from.rows; i++)
            for (i64 j = 0; j < from.columns; j++) to.at<Real>(i, j) = from.read<Stored, Real>(i, j);
    });
}

void kernel::screen(Launch& launch) {
    with_types(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const View from = launch.next<View>().checked<Stored, Real>();
        const View to = launch.next<View>().checked<Real>();
        const double* fills = launch.next<const double*>();
        require_allocated(fills, sizeof(double) * (from.shift_axis ? to.columns : to.rows), "fills");
        const double* roots = launch.next<const double*>();
        const Real marker = launch.next<double>();
        if (roots) require_allocated(roots, sizeof(double) * (from.shift_axis ? to.rows : to.columns), "roots");
        for (i64 i = 0; i < to.rows; i++)
            for (i64 j = 0; j < to.columns; j++) {
                const auto& shift = static_cast<const Shift<Real>*>(from.shifts)[from.shift_axis ? j : i];
                const Real x = static_cast<Real>(from.at<Stored>(i, j));
                const Real root = roots ? roots[from.shift_axis ? i : j] : 1;
                Real value = shift.gain == 0 ? shift.bias : from.read<Stored, Real>(i, j);
                if (std::isnan(x) || x == marker) value = fills[from.shift_axis ? j : i];
                to.at<Real>(i, j) = root == 0 ? 0 : root * value;
            }
    });
}

void kernel::add_up(Launch& launch) {
    with_floats(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const Stored* parts = launch.next<const Stored*>();
        const View to = launch.next<View>().checked<Real>();
        const i64 count = launch.next<i64>();
        const i64 kept = launch.next<i64>();
        const i64 sign = launch.next<i64>();
        const i64 symmetric = launch.next<i64>();
        const i64 cells = to.rows * to.columns;
        require_allocated(parts, sizeof(Stored) * count * cells, "parts of a sum");
        for (i64 i = 0; i < to.rows; i++)
            for (i64 j = 0; j < (symmetric ? i + 1 : to.columns); j++) {
                double sum = 0;
                for (i64 part = 0; part < count; part++)
                    sum += static_cast<Real>(parts[part * cells + i * to.columns + j]);
                to.at<Real>(i, j) = sign * sum + (kept ? to.at<Real>(i, j) : 0);
                if (symmetric) to.at<Real>(j, i) = to.at<Real>(i, j);
            }
    });
}

void kernel::finish(Launch& launch) {
    with_floats(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const View products = launch.next<View>().checked<Stored>();
        const View to = launch.next<View>().checked<Real>();
        const double* gain = launch.next<const double*>();
        const double* bias = launch.next<const double*>();
        Flags& flags = *launch.next<Flags*>();
        for (i64 i = 0; i < to.rows; i++)
            for (i64 j = 0; j < to.columns; j++) {
                const double product = static_cast<Real>(products.at<Stored>(i, j));
                to.at<Real>(i, j) = product * (gain ? gain[j] : 1) + (bias ? bias[j] : 0);
                flags.visible |= std::abs(product) > 1e-25;
                flags.not_finite |= !std::isfinite(to.at<Real>(i, j));
            }
    });
}

void kernel::side_by_side(Launch& launch) {
    struct Blocks {
        const double* starts[64];
        i64 ends[64];
    };
    const Blocks blocks = launch.next<Blocks>();
    const View to = launch.next<View>().checked<double>();
    for (i64 index = 0, first = 0; first < to.columns; first = blocks.ends[index++]) {
        const i64 width = blocks.ends[index] - first;
        require_allocated(blocks.starts[index], sizeof(double) * to.rows * width, "block to join");
        for (i64 i = 0; i < to.rows; i++)
            std::copy_n(blocks.starts[index] + i * width, width, &to.at<double>(i, first));
    }
}
