// Kernels that treat each cell on its own.

KERNEL copy(View from, View to) {
    EACH_CELL(from) to.at<REAL>(i, j) = from.read(i, j);
}

// `copy` for weights and gaps. A gap is NaN or the marker. A gain or a root of 0 hides whatever the cell holds.
// `fills` has a number for each shift. `roots` is null, or has one for each index of the other axis.
KERNEL screen(View from, View to, const double* fills, const double* roots, double marker) {
    EACH_CELL(to) {
        i64 feature = from.shift_axis ? j : i;
        Shift shift = from.shifts[feature];
        REAL x = number(from.at<STORED>(i, j)), root = roots ? roots[from.shift_axis ? i : j] : 1;
        REAL value = shift.gain == 0 ? shift.bias : shift.of(x);
        if (x != x || x == (REAL)marker) value = fills[feature];
        to.at<REAL>(i, j) = root == 0 ? 0 : root * value;
    }
}

// to = kept * to + sign * (the sum of `count` contiguous matrices), in float64 and in a fixed order.
// Of symmetric parts only the lower triangle is read.
KERNEL add_up(const STORED* parts, View to, i64 count, i64 kept, i64 sign, i64 symmetric) {
    EACH_CELL(to) {
        if (symmetric && j > i) continue;
        const STORED* part = parts + i * to.columns + j;
        double sum = 0;
#pragma unroll 16
        for (i64 index = 0; index < count; index++) sum += number(part[index * to.rows * to.columns]);
        sum = sign * sum + (kept ? to.at<REAL>(i, j) : 0);
        to.at<REAL>(i, j) = sum;
        if (symmetric) to.at<REAL>(j, i) = sum;
    }
}

// to = products * gain + bias, by columns. The two matrices may be the same, and either vector null.
KERNEL finish(View products, View to, const double* gain, const double* bias, Flags* all) {
    Flags flags = {};
    bool changes = gain || bias || products.start != to.start;
    EACH_CELL(to) {
        double product = number(products.at<STORED>(i, j));
        REAL value = product * (gain ? gain[j] : 1) + (bias ? bias[j] : 0);
        if (changes) to.at<REAL>(i, j) = value;
        flags.note(product);
        flags.not_finite |= !isfinite(value);
    }
    flags.publish(all);
}

// The table that `Gpu::side_by_side` fills: contiguous blocks, and the column at which each ends.
struct Blocks {
    const REAL* starts[64];
    i64 ends[64];
};

KERNEL side_by_side(Blocks blocks, View to) {
    ALONG(x, j, to.columns) {
        int index = 0;
        while (blocks.ends[index] <= j) index++;
        i64 first = index ? blocks.ends[index - 1] : 0, width = blocks.ends[index] - first;
        const REAL* column = blocks.starts[index] + (j - first);
        ALONG(y, i, to.rows) to.at<REAL>(i, j) = column[i * width];
    }
}
