// cuSPARSE, for float64 CSR matrices with 32-bit indices and row-major blocks.
#include <numeric>
#include <vector>

#include "standin.hpp"

struct Csr {
    i64 rows, columns;
    const int* starts;
    const int* positions;
    const double* values;
};

struct Block {
    i64 rows, columns, leading_dimension;
    double* values;
};

EXPORT int cusparseCreate(Handle** handle) {
    *handle = new Handle;
    return SUCCESS;
}

EXPORT int cusparseSetStream(Handle* handle, void* stream) {
    handle->stream = stream;
    return SUCCESS;
}

EXPORT int cusparseCreateCsr(Csr** matrix, i64 rows, i64 columns, i64 entries, const int* starts,
                             const int* positions, const double* values) {
    require_allocated(starts, sizeof(int) * (rows + 1), "row offsets");
    require_allocated(positions, sizeof(int) * entries, "column indices");
    require_allocated(values, sizeof(double) * entries, "sparse values");
    *matrix = new Csr{rows, columns, starts, positions, values};
    return SUCCESS;
}

EXPORT int cusparseCreateDnMat(Block** block, i64 rows, i64 columns, i64 leading_dimension, double* values) {
    require_allocated(values, sizeof(double) * rows * leading_dimension, "block of cuSPARSE");
    *block = new Block{rows, columns, leading_dimension, values};
    return SUCCESS;
}

EXPORT int cusparseDestroySpMat(Csr* matrix) {
    delete matrix;
    return SUCCESS;
}

EXPORT int cusparseDestroyDnMat(Block* block) {
    delete block;
    return SUCCESS;
}

EXPORT int cusparseSpMM_bufferSize(Handle*, int, int, void*, Csr* a, Block* b, void*, Block* c, int, int,
                                   std::size_t* bytes) {
    constexpr int CUSPARSE_INVALID_VALUE = 3;
    *bytes = 8;
    const bool agree = a->columns == b->rows && a->rows == c->rows && b->columns == c->columns;
    return agree ? static_cast<int>(SUCCESS) : CUSPARSE_INVALID_VALUE;
}

EXPORT int cusparseSpMM(Handle* handle, int, int, const double* alpha, Csr* a, Block* b, const double* beta,
                        Block* c) {
    require(*alpha == 1 && *beta == 0, "alpha or beta");
    catch_up(handle->stream);
    for (i64 i = 0; i < a->rows; i++) {
        double* out = c->values + i * c->leading_dimension;
        std::fill_n(out, c->columns, 0.0);
        for (int entry = a->starts[i]; entry < a->starts[i + 1]; entry++) {
            const double* in = b->values + a->positions[entry] * b->leading_dimension;
            for (i64 j = 0; j < c->columns; j++) out[j] += a->values[entry] * in[j];
        }
    }
    return SUCCESS;
}

EXPORT int cusparseCsr2cscEx2_bufferSize(Handle*, int, int, int, void*, void*, void*, void*, void*, void*,
                                         int, int, int, int, std::size_t* bytes) {
    *bytes = 8;
    return SUCCESS;
}

// A counting sort of the entries by column.
EXPORT int cusparseCsr2cscEx2(Handle* handle, int rows, int columns, int entries, const double* values,
                              const int* starts, const int* positions, double* out_values, int* out_starts,
                              int* out_positions) {
    require_allocated(out_starts, sizeof(int) * (columns + 1), "column offsets");
    require_allocated(out_positions, sizeof(int) * entries, "row indices");
    require_allocated(out_values, sizeof(double) * entries, "transposed values");
    catch_up(handle->stream);
    std::fill_n(out_starts, columns + 1, 0);
    for (int entry = 0; entry < entries; entry++) out_starts[positions[entry] + 1]++;
    std::partial_sum(out_starts, out_starts + columns + 1, out_starts);
    std::vector<int> next(out_starts, out_starts + columns);
    for (int i = 0; i < rows; i++)
        for (int entry = starts[i]; entry < starts[i + 1]; entry++) {
            const int place = next[positions[entry]]++;
            out_values[place] = values[entry];
            out_positions[place] = i;
        }
    return SUCCESS;
}
