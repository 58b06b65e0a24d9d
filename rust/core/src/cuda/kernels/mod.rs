//! Checked launches of the small kernels in `cells.cu` and `lines.cu`.

use ndarray::{Array1, Axis, s};

use super::runtime::{Arguments, Gpu, Launch, Matrix, Program, View};
use crate::base::{Element, Error, Result};
use crate::pass::Quadratic;

/// The threads of every block.
const THREADS: usize = 256;
/// This many blocks for each processor hide the latency of memory.
const BLOCKS_PER_PROCESSOR: usize = 16;
/// The length of the arrays in the kernels' `Blocks`.
const JOINED_BLOCKS: usize = 64;

/// What a product does to its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Replace,
    Add,
    Subtract,
}

/// Both files for float32 arithmetic, and for float64 on each stored type.
pub fn samples() -> impl Iterator<Item = Program> {
    use Element::*;
    let types = [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64].map(|stored| (stored, F64));
    (types.into_iter().chain([(F16, F32), (F32, F32), (F64, F32)]))
        .flat_map(|(stored, real)| ["cells", "lines"].map(|file| Program::new(file, stored, real)))
}

fn is_float(x: View) -> bool {
    matches!(x.element, Element::F32 | Element::F64) && x.shifts.is_none()
}

/// The address of a vector with a float64 for each of so many columns, or null.
fn address(vector: Option<&Matrix>, len: usize) -> [u64; 1] {
    assert!(vector.is_none_or(|vector| vector.view().bytes() == 8 * len));
    [vector.map_or(0, |vector| vector.start)]
}

impl Gpu {
    /// Blocks that stride over a matrix of this shape, `across` threads along a row.
    fn covering(&self, [rows, columns]: [usize; 2], across: usize) -> Launch {
        let down = THREADS / across;
        let wide = columns.div_ceil(across);
        let tall = (BLOCKS_PER_PROCESSOR * self.device.processors).div_ceil(wide.max(1));
        Launch { blocks: [wide, rows.div_ceil(down).min(tall)], threads: [across, down], ..Launch::default() }
    }

    /// # Safety
    /// As for [`Self::launch`], with a thread for each cell of `to`.
    unsafe fn each_cell(
        &self,
        name: &std::ffi::CStr,
        stored: Element,
        to: View,
        arguments: Arguments,
    ) -> Result<()> {
        assert!(is_float(to));
        let launch = self.covering(to.shape, to.shape[1].next_power_of_two().min(THREADS));
        // SAFETY: the caller's promise.
        unsafe { self.launch(&Program::new("cells", stored, to.element), name, launch, arguments) }
    }

    /// Converts and shifts the cells of `from`, which may be `to` itself.
    pub(super) fn copy(&self, from: View, to: View) -> Result<()> {
        assert!(from.shape == to.shape && from.shifts.is_none_or(|shifts| shifts.element == to.element));
        let [from, to] = [from, to].map(|x| x.oriented(!from.is_row_major()));
        // SAFETY: the shapes agree, and the shifts have the type of the arithmetic.
        unsafe { self.each_cell(c"copy", from.element, to, &[&from.raw(), &to.raw()]) }
    }

    /// [`Self::copy`] of a shifted view, with its gaps filled and each sample times its root.
    pub(super) fn screen(
        &self,
        from: View,
        to: View,
        fills: View,
        roots: Option<View>,
        marker: f64,
    ) -> Result<()> {
        let shifts = from.shifts.expect("the view is shifted");
        assert!(from.shape == to.shape && shifts.element == to.element);
        assert!(fills.is_contiguous() && fills.bytes() == 8 * from.shape[shifts.axis]);
        assert!(roots.is_none_or(|roots| roots.is_contiguous() && roots.bytes() == 8 * from.shape[1 - shifts.axis]));
        let [from, to] = [from, to].map(|x| x.oriented(!from.is_row_major()));
        let arguments: Arguments = &[
            &from.raw(),
            &to.raw(),
            &[fills.start],
            &[roots.map_or(0, |roots| roots.start)],
            &[marker.to_bits()],
        ];
        // SAFETY: the sizes and types were checked above.
        unsafe { self.each_cell(c"screen", from.element, to, arguments) }
    }

    /// A row-major float copy.
    pub(super) fn converted(&self, x: View, element: Element) -> Result<Matrix> {
        let copy = self.matrix(x.shape, element)?;
        self.copy(x, copy.view())?;
        Ok(copy)
    }

    /// Updates `to` by the sum of the rows of `parts`, each of which holds a matrix of its shape.
    pub(super) fn add_up(&self, parts: View, to: View, update: Update, symmetric: bool) -> Result<()> {
        assert!(parts.is_contiguous() && parts.shape[1] == to.cells());
        assert!(!symmetric || to.shape[0] == to.shape[1]);
        let kept = update != Update::Replace;
        let sign = if update == Update::Subtract { -1i64 } else { 1 };
        let arguments: Arguments = &[
            &[parts.start],
            &to.raw(),
            &[parts.shape[0] as u64],
            &[kept.into()],
            &[sign as u64],
            &[symmetric.into()],
        ];
        // SAFETY: the sizes were checked above.
        unsafe { self.each_cell(c"add_up", parts.element, to, arguments) }
    }

    /// `to = products * gain + bias`. `flags` holds the kernels' `Flags`.
    pub(super) fn finish(
        &self,
        products: View,
        to: View,
        [gain, bias]: [Option<&Matrix>; 2],
        flags: &Matrix,
    ) -> Result<()> {
        assert!(products.shape == to.shape);
        let [gain, bias] = [gain, bias].map(|vector| address(vector, to.shape[1]));
        let arguments: Arguments = &[&products.raw(), &to.raw(), &gain, &bias, &address(Some(flags), 1)];
        // SAFETY: the sizes were checked above.
        unsafe { self.each_cell(c"finish", products.element, to, arguments) }
    }

    /// Float64 blocks of the same height, joined.
    pub(super) fn side_by_side(&self, blocks: &[Matrix], height: usize) -> Result<Matrix> {
        let joined = self.matrix([height, blocks.iter().map(|block| block.shape[1]).sum()], Element::F64)?;
        let mut first = 0;
        for group in blocks.chunks(JOINED_BLOCKS) {
            let mut table = [0; 2 * JOINED_BLOCKS];
            let mut width = 0;
            for (index, block) in group.iter().enumerate() {
                assert!(block.shape[0] == height && block.view().element == Element::F64);
                width += block.shape[1];
                (table[index], table[JOINED_BLOCKS + index]) = (block.start, width as u64);
            }
            let to = joined.view().columns(first..first + width);
            // SAFETY: the table's blocks have this height, and their columns add up to those of `to`.
            unsafe { self.each_cell(c"side_by_side", Element::F64, to, &[&table, &to.raw()])? };
            first += width;
        }
        Ok(joined)
    }

    /// Runs a kernel built on `summarize`. Each row of the result has two numbers for each column of `x`.
    fn summarize(&self, name: &std::ffi::CStr, x: View, real: Element, extra: u64) -> Result<Matrix> {
        /// Fewer rows than this for each thread are not worth another partial result.
        const LEAST_ROWS: usize = 32;
        assert!(x.shifts.is_none_or(|shifts| shifts.axis == 1 && shifts.element == real));
        let across = if x.is_row_major() { x.shape[1].next_power_of_two().min(THREADS / 2) } else { 1 };
        let covering = self.covering([x.shape[0].div_ceil(LEAST_ROWS), x.shape[1]], across);
        let parts = self.matrix([covering.blocks[1], 2 * x.shape[1]], Element::F64)?;
        let launch = Launch { threads: [THREADS, 1], ..covering };
        let arguments: Arguments = &[&x.raw(), &[parts.start], &[across as u64], &[extra]];
        // SAFETY: `parts` has a row for each block along y. A kernel ignores arguments past its own.
        unsafe { self.launch(&Program::new("lines", x.element, real), name, launch, arguments)? };
        Ok(parts)
    }

    /// Adds the sums of the columns to the first row of `to`, and their sums of squares to the second.
    pub(super) fn add_column_sums(&self, x: View, to: View) -> Result<()> {
        let real = x.shifts.map_or(Element::F64, |shifts| shifts.element);
        self.add_up(self.summarize(c"column_sums", x, real, 0)?.view(), to, Update::Add, false)
    }

    /// The least and the greatest value of each column, or the first cell that is not finite.
    pub(super) fn column_bounds(&self, x: View, first_row: usize) -> Result<[Array1<f64>; 2]> {
        let counter = self.zeros([1, 1], Element::U64)?;
        let mut remaining = [0u64];
        let p = x.shape[1];
        let parts = self.get(self.summarize(c"column_bounds", x, Element::F64, counter.start)?.view())?;
        self.receive(counter.view(), &mut remaining)?;
        if remaining[0] > 0 {
            let cell = x.cells() - remaining[0] as usize;
            let row = cell / p;
            let column = cell % p;
            let value = self.get(x.rows(row..row + 1).columns(column..column + 1))?[[0, 0]];
            return Err(Error::NotFinite { row: first_row + row, column, value });
        }
        Ok([
            parts.slice(s![.., ..p]).fold_axis(Axis(0), f64::INFINITY, |low, x| low.min(*x)),
            parts.slice(s![.., p..]).fold_axis(Axis(0), f64::NEG_INFINITY, |high, x| high.max(*x)),
        ])
    }

    /// Writes the form of each row, given its scores and its residual.
    pub(super) fn quadratic(
        &self,
        form: &Quadratic,
        [scores, residuals, to]: [View; 3],
        gain: Option<&Matrix>,
        flags: &Matrix,
    ) -> Result<()> {
        assert!(is_float(to) && scores.element == residuals.element);
        assert!(to.shape == [scores.shape[0], 1] && to.shape[0] == residuals.shape[0]);
        let [inside, outside, constant] = [form.inside, form.outside, form.constant].map(|x| [x.to_bits()]);
        let gain = address(gain, scores.shape[1]);
        let flags = address(Some(flags), 1);
        let arguments: Arguments =
            &[&scores.raw(), &residuals.raw(), &to.raw(), &gain, &inside, &outside, &constant, &flags];
        let program = Program::new("lines", scores.element, to.element);
        // SAFETY: the sizes were checked above, and each row of a block is one warp.
        unsafe { self.launch(&program, c"quadratic", self.covering(to.shape, 32), arguments) }
    }

    /// Writes consecutive rows of a CSR matrix into `to`.
    ///
    /// # Safety
    /// `starts` must index the int32 `positions` and the float64 `values`, and positions be columns of `to`.
    pub(super) unsafe fn expand(&self, [starts, positions, values]: [View; 3], to: View) -> Result<()> {
        assert!(starts.shape == [to.shape[0] + 1, 1] && to.element == Element::F64);
        self.clear(to)?;
        let arguments: Arguments = &[&[starts.start], &[positions.start], &[values.start], &to.raw()];
        let program = Program::new("lines", Element::F64, Element::F64);
        // SAFETY: the caller's promise; each row of a block is one warp.
        unsafe { self.launch(&program, c"expand", self.covering([to.shape[0], 1], 32), arguments) }
    }
}
