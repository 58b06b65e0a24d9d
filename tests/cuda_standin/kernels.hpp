// What the host versions of the kernels share. Each follows the contract that its .cu file states.
#pragma once

#include <cmath>
#include <cstring>
#include <string>

#include "standin.hpp"

struct Launch {
    const std::string& source;
    i64 blocks_x, blocks_y;
    void** arguments;

    // The kernel's next parameter.
    template <class T> T next() { return *static_cast<T*>(*arguments++); }

    // The text of a macro that specialises the program.
    std::string macro(const std::string& name) const;
};

struct Bool {
    unsigned char byte;
    operator double() const { return byte != 0; }
};

struct Half {
    std::uint16_t bits;
    operator double() const {
        const int exponent = bits >> 10 & 31;
        const int fraction = bits & 1023;
        const double special = fraction ? NAN : INFINITY;
        const double finite =
            exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
        return (bits >> 15 ? -1 : 1) * (exponent == 31 ? special : finite);
    }
};

template <class Real> struct Shift {
    Real origin, gain, bias, padding;
};

// As in common.cuh.
struct View {
    char* start;
    i64 rows, columns, row_step, column_step;
    const void* shifts;
    i64 shift_axis;

    template <class T> T& at(i64 i, i64 j) const {
        return *reinterpret_cast<T*>(start + i * row_step + j * column_step);
    }

    template <class Stored, class Real> Real read(i64 i, i64 j) const {
        const Real x = static_cast<Real>(at<Stored>(i, j));
        if (!shifts) return x;
        const Shift<Real>& shift = static_cast<const Shift<Real>*>(shifts)[shift_axis ? j : i];
        return std::fma(x - shift.origin, shift.gain, shift.bias);
    }

    // The view, whose cells must be aligned and allocated.
    template <class Stored, class Real = Stored> View checked() const {
        if (rows == 0 || columns == 0) return *this;
        const i64 size = sizeof(Stored);
        require(reinterpret_cast<i64>(start) % size == 0 && row_step % size == 0 && column_step % size == 0,
                "alignment of a view");
        const i64 down = (rows - 1) * row_step;
        const i64 across = (columns - 1) * column_step;
        const char* lowest = start + std::min<i64>(down, 0) + std::min<i64>(across, 0);
        require_allocated(lowest, std::abs(down) + std::abs(across) + size, "view");
        if (shifts) require_allocated(shifts, sizeof(Shift<Real>) * (shift_axis ? columns : rows), "shifts");
        // `single.cu` adds the padding to the bias.
        for (i64 index = 0; shifts && index < (shift_axis ? columns : rows); index++)
            require(static_cast<const Shift<Real>*>(shifts)[index].padding == 0, "padding of a shift");
        return *this;
    }
};

struct Flags {
    int not_finite, visible;
};

// Calls `visit` with a value of the type that has this name in the kernels.
template <class Visit> void with_float(const std::string& name, Visit visit) {
    require(name == "float" || name == "double", "type of a kernel");
    name == "float" ? visit(float{}) : visit(double{});
}

template <class Visit> void with_type(const std::string& name, Visit visit) {
    if (name == "Bool") return visit(Bool{});
    if (name == "Half") return visit(Half{});
    if (name == "unsigned char") return visit(std::uint8_t{});
    if (name == "signed char") return visit(std::int8_t{});
    if (name == "unsigned short") return visit(std::uint16_t{});
    if (name == "short") return visit(std::int16_t{});
    if (name == "unsigned") return visit(std::uint32_t{});
    if (name == "int") return visit(std::int32_t{});
    if (name == "unsigned long long") return visit(u64{});
    if (name == "long long") return visit(i64{});
    with_float(name, visit);
}

// Calls `visit` with values of STORED and REAL. Float32 arithmetic reads only floats and halves.
template <class Visit> void with_types(const Launch& launch, Visit visit) {
    if (launch.macro("REAL") == "float" && launch.macro("STORED") == "Half")
        visit(Half{}, float{});
    else if (launch.macro("REAL") == "float")
        with_float(launch.macro("STORED"), [&](auto stored) { visit(stored, float{}); });
    else
        with_type(launch.macro("STORED"), [&](auto stored) { visit(stored, double{}); });
}

// The same, for a kernel whose STORED is always a float.
template <class Visit> void with_floats(const Launch& launch, Visit visit) {
    with_float(launch.macro("REAL"), [&](auto real) {
        with_float(launch.macro("STORED"), [&](auto stored) { visit(stored, real); });
    });
}

using Kernel = void(Launch&);

namespace kernel {
Kernel copy, screen, add_up, finish, side_by_side;     // cells.cpp
Kernel column_sums, column_bounds, quadratic, expand;  // lines.cpp
Kernel product;                                        // product.cpp
Kernel reduce, eigenvalues, eigenvectors;              // eigen.cpp
}  // namespace kernel
