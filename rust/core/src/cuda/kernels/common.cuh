// What every kernel shares. REAL is the type of the arithmetic, and STORED that of the first operand.

typedef long long i64;

struct Half {
    unsigned short bits;
};
struct Bool {
    unsigned char byte;
};

template <class T> __device__ REAL number(T x) { return (REAL)x; }
__device__ inline REAL number(Bool x) { return x.byte != 0; }
__device__ inline REAL number(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// How one feature is centred and scaled.
struct __align__(16) Shift {
    REAL origin, gain, bias, padding;
    __device__ REAL of(REAL x) const { return fma(x - origin, gain, bias); }
};

// The layout of `View::raw` in Rust. Steps are in bytes.
struct View {
    char* start;
    i64 rows, columns, row_step, column_step;
    // Null, or one for each row (axis 0) or column (axis 1).
    const Shift* shifts;
    i64 shift_axis;

    template <class T> __device__ T& at(i64 i, i64 j) const {
        return *(T*)(start + i * row_step + j * column_step);
    }
    __device__ REAL read(i64 i, i64 j) const {
        REAL x = number(at<STORED>(i, j));
        return shifts ? shifts[shift_axis ? j : i].of(x) : x;
    }
};

// What writing a result has seen.
struct Flags {
    int not_finite, visible;

    // Products above this kept every digit of their float32 terms, even when those were split in two.
    __device__ void note(double product) { visible |= fabs(product) > 1e-25; }
    __device__ void publish(Flags* all) const {
        if (not_finite) all->not_finite = 1;
        if (visible && !all->visible) all->visible = 1;
    }
};

#define KERNEL extern "C" __global__ void
#define ALONG(axis, index, end)                                                          \
    for (i64 index = blockIdx.axis * (i64)blockDim.axis + threadIdx.axis; index < (end); \
         index += gridDim.axis * (i64)blockDim.axis)
#define EACH_CELL(view)         \
    ALONG(x, j, (view).columns) \
        ALONG(y, i, (view).rows)

// Which axis of a product's operand its shifts follow.
enum Features { UNSHIFTED, ARE_ROWS, ARE_DEPTH };

struct Corner {
    i64 top, side;
};

// Where tile blockIdx.x lies in a result with this many columns, or in its lower triangle.
template <bool LOWER, int TILE_HEIGHT, int TILE_WIDTH> __device__ Corner corner(i64 columns) {
    unsigned down = 0, across = blockIdx.x, tiles_across = (columns + TILE_WIDTH - 1) / TILE_WIDTH;
    if (LOWER)
        while (across > down) across -= ++down;
    else
        down = blockIdx.x / tiles_across, across = blockIdx.x % tiles_across;
    return {down * (i64)TILE_HEIGHT, across * (i64)TILE_WIDTH};
}
