// The kernels of lines.cu.
#include "kernels.hpp"

namespace {

constexpr i64 THREADS = 256;

struct Sums {
    double first = 0, second = 0;
    void take(double x) { first += x, second = std::fma(x, x, second); }
    void merge(Sums other) { first += other.first, second += other.second; }
};

struct Bounds {
    double first = INFINITY, second = -INFINITY;
    void take(double x) { merge({x, x}); }
    void merge(Bounds other) {
        first = std::fmin(first, other.first), second = std::fmax(second, other.second);
    }
};

// In the kernel's order, on which the rounding depends: a chain for each thread, and then a tree.
// `watch` sees the view, the row and the column of each value that is not finite.
template <class Summary, class Watch> void summarize(Launch& launch, Watch watch) {
    with_types(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const View x = launch.next<View>().checked<Stored, Real>();
        double* parts = launch.next<double*>();
        const i64 lanes = THREADS / launch.next<i64>();
        require_allocated(parts, sizeof(double) * 2 * launch.blocks_y * x.columns, "summaries");
        Summary threads[THREADS];
        for (i64 block = 0; block < launch.blocks_y; block++)
            for (i64 j = 0; j < x.columns; j++) {
                std::fill_n(threads, lanes, Summary{});
                for (i64 top = block * lanes; top < x.rows; top += launch.blocks_y * lanes)
                    for (i64 i = top; i < std::min(top + lanes, x.rows); i++) {
                        const Real value = x.read<Stored, Real>(i, j);
                        threads[i - top].take(value);
                        if (!std::isfinite(value)) watch(x, i, j);
                    }
                for (i64 half = lanes / 2; half > 0; half /= 2)
                    for (i64 lane = 0; lane < half; lane++) threads[lane].merge(threads[lane + half]);
                parts[2 * block * x.columns + j] = threads[0].first;
                parts[(2 * block + 1) * x.columns + j] = threads[0].second;
            }
    });
}

}  // namespace

void kernel::column_sums(Launch& launch) {
    summarize<Sums>(launch, [](const View&, i64, i64) {});
}

void kernel::column_bounds(Launch& launch) {
    i64 most = 0;
    summarize<Bounds>(
        launch, [&](const View& x, i64 i, i64 j) { most = std::max(most, (x.rows - i) * x.columns - j); });
    i64& remaining = *launch.next<i64*>();
    remaining = std::max(remaining, most);
}

void kernel::quadratic(Launch& launch) {
    with_floats(launch, [&](auto stored, auto real) {
        using Stored = decltype(stored);
        using Real = decltype(real);
        const View scores = launch.next<View>().checked<Stored>();
        const View residuals = launch.next<View>().checked<Stored>();
        const View to = launch.next<View>().checked<Real>();
        const double* gain = launch.next<const double*>();
        const double inside = launch.next<double>();
        const double outside = launch.next<double>();
        const double constant = launch.next<double>();
        Flags& flags = *launch.next<Flags*>();
        auto squared_norm = [](const View& x, i64 i, const double* weights) {
            double sum = 0;
            for (i64 j = 0; j < x.columns; j++) {
                const double term = x.read<Stored, Real>(i, j) * (weights ? weights[j] : 1.0);
                sum += term * term;
            }
            return sum;
        };
        for (i64 i = 0; i < to.rows; i++) {
            const double image = inside != 0 ? inside * squared_norm(scores, i, gain) : 0;
            to.at<Real>(i, 0) = image + outside * squared_norm(residuals, i, nullptr) + constant;
            flags.not_finite |= !std::isfinite(to.at<Real>(i, 0));
        }
    });
}

void kernel::expand(Launch& launch) {
    const int* starts = launch.next<const int*>();
    const int* positions = launch.next<const int*>();
    const double* values = launch.next<const double*>();
    const View to = launch.next<View>().checked<double>();
    for (i64 i = 0; i < to.rows; i++)
        for (int entry = starts[i]; entry < starts[i + 1]; entry++)
            to.at<double>(i, positions[entry]) = values[entry];
}
