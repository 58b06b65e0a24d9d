//! A borrowed matrix of any numeric type, strides and alignment.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, ShapeBuilder};

use super::Chunks;
use crate::base::{Element, InstructionSet, Result, zeros};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;

/// A dense matrix that is read in place and never written.
#[derive(Clone, Copy, Debug)]
pub struct Dense<'a> {
    /// The address of the first cell, or its offset among `chunks`.
    start: *const u8,
    /// With them, no stride is negative.
    chunks: Option<&'a Chunks<'a>>,
    shape: [usize; 2],
    strides: [isize; 2],
    element: Element,
    swapped: bool,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain numbers.
unsafe impl Send for Dense<'_> {}
// SAFETY: as above.
unsafe impl Sync for Dense<'_> {}

impl<'a, T: Real> From<ArrayView2<'a, T>> for Dense<'a> {
    fn from(view: ArrayView2<'a, T>) -> Self {
        let strides = [0, 1].map(|axis| view.strides()[axis] * size_of::<T>() as isize);
        // SAFETY: the view lends these cells for 'a.
        unsafe { Self::from_raw(view.as_ptr().cast(), view.dim().into(), strides, T::ELEMENT) }
    }
}

impl<'a> From<&'a Chunks<'a>> for Dense<'a> {
    fn from(chunks: &'a Chunks<'a>) -> Self {
        let Chunks { shape, element, .. } = *chunks;
        let strides = [shape[1] * element.size(), element.size()].map(|bytes| bytes as isize);
        let start = std::ptr::null();
        Self { start, chunks: Some(chunks), shape, strides, element, swapped: false, borrow: PhantomData }
    }
}

impl<'a> Dense<'a> {
    /// A view of foreign memory. Strides are in bytes and may be zero, negative or unaligned.
    ///
    /// # Safety
    /// Every cell `start + i * strides[0] + j * strides[1]` within `shape` must stay readable for the
    /// view's lifetime.
    pub unsafe fn from_raw(
        start: *const u8,
        shape: [usize; 2],
        strides: [isize; 2],
        element: Element,
    ) -> Self {
        Self { start, chunks: None, shape, strides, element, swapped: false, borrow: PhantomData }
    }

    /// The same memory, read in the opposite byte order.
    pub fn byte_swapped(self) -> Self {
        Self { swapped: !self.swapped, ..self }
    }

    /// Whether the byte order is not this machine's.
    pub fn is_swapped(&self) -> bool {
        self.swapped
    }

    /// Rows and columns.
    pub fn dim(&self) -> [usize; 2] {
        self.shape
    }

    /// The transpose, of the same memory.
    pub fn t(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// A block of the same memory. One that lies within a chunk is a plain matrix.
    pub fn block(mut self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        self.start = self.position(rows.start, columns.start);
        self.shape = [rows.len(), columns.len()];
        let Some(chunks) = self.chunks else { return self };
        let (start, span) = chunks.translate(self.start.addr());
        let last = self.position(rows.len().saturating_sub(1), columns.len().saturating_sub(1));
        if last.addr() < span.end { Self { start, chunks: None, ..self } } else { self }
    }

    /// The matrix that lies this many bytes further on.
    ///
    /// # Safety
    /// Its cells must be readable for as long as this one's.
    pub(super) unsafe fn shifted(self, bytes: isize) -> Self {
        Self { start: self.start.wrapping_offset(bytes), ..self }
    }

    /// Whole groups of rows as single rows. Each row must start one step after the last one ends.
    pub(crate) fn regrouped(self, group: usize) -> Self {
        let ([n, p], [row_step, step]) = (self.shape, self.strides);
        assert!(row_step == step * p as isize);
        Self { shape: [n / group, p * group], strides: [row_step * group as isize, step], ..self }
    }

    /// This many evenly spaced rows, if that leaves out most.
    pub(crate) fn thinned(self, count: usize) -> Option<Self> {
        let step = self.shape[0].checked_div(count).filter(|&step| step > 2)?;
        // An even step would keep hitting the same place in sequences whose length is a power of two.
        let step = (step - 1) | 1;
        Some(Self {
            shape: [count, self.shape[1]],
            strides: [self.strides[0] * step as isize, self.strides[1]],
            ..self
        })
    }

    /// The type of the stored values.
    pub fn stored(&self) -> Element {
        self.element
    }

    /// Bytes between rows, and between columns. They do not lead from one of its [`Chunks`] to the next.
    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// Whether the cells follow each other in memory, row by row.
    pub(crate) fn is_contiguous(&self) -> bool {
        let [n, p] = self.shape;
        let size = self.element.size() as isize;
        let rows_are_slices = p == 1 || self.strides[1] == size;
        let rows_adjoin = n == 1 || self.strides[0] == p as isize * size;
        self.chunks.is_none() && (n == 0 || p == 0 || (rows_are_slices && rows_adjoin))
    }

    /// The address of a cell, or its offset among the chunks.
    fn position(&self, row: usize, column: usize) -> *const u8 {
        self.start.wrapping_offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// Where a cell is stored.
    #[inline]
    pub fn address(&self, row: usize, column: usize) -> *const u8 {
        let position = self.position(row, column);
        self.chunks.map_or(position, |chunks| chunks.translate(position.addr()).0)
    }

    /// Where a cell is stored, and how many of the `wanted` cells from there along its row the stride reaches.
    #[inline(always)]
    pub(crate) fn run(&self, row: usize, column: usize, wanted: usize) -> (*const u8, usize) {
        let position = self.position(row, column);
        let Some(chunks) = self.chunks else { return (position, wanted) };
        let (address, span) = chunks.translate(position.addr());
        (address, (span.end - position.addr()).div_ceil(self.strides[1].unsigned_abs()).min(wanted))
    }

    /// Fetches its rows over the next `products` multiplications.
    pub(crate) fn prefetch(&self, products: usize) -> Prefetch {
        Prefetch::of(self.address(0, 0), self.shape, self.strides, products)
    }

    /// A row-major float64 copy.
    pub(crate) fn to_array(self) -> Result<Array2<f64>> {
        let mut copy = zeros(self.shape[0], self.shape[1])?;
        for (i, row) in copy.rows_mut().into_iter().enumerate() {
            self.read_row(i, 0, row.into_slice().expect("rows are contiguous"));
        }
        Ok(copy)
    }

    /// A float64 copy of a row.
    pub fn row_to_array(&self, row: usize) -> Array1<f64> {
        let mut values = vec![0.0; self.shape[1]];
        InstructionSet::widest().run(
            #[inline(always)]
            || self.read_row(row, 0, &mut values),
        );
        values.into()
    }

    /// Whether walking along a row is the cheaper way through memory.
    pub(crate) fn is_row_major(&self) -> bool {
        match self.shape {
            [1, _] => true,
            [_, 1] => false,
            _ => self.strides[1].abs() <= self.strides[0].abs(),
        }
    }

    /// Whether each row is an aligned slice of `T`, one stride after the last.
    pub(crate) fn has_rows_of<T: Real>(&self) -> bool {
        let size = size_of::<T>() as isize;
        self.element == T::ELEMENT
            && self.chunks.is_none()
            && !self.swapped
            && self.strides[1] == size
            && self.strides[0] % size == 0
            && self.start.cast::<T>().is_aligned()
    }

    /// The same cells, if the rows are aligned slices of `T` in ascending order.
    pub(crate) fn as_view<T: Real>(&self) -> Option<ArrayView2<'a, T>> {
        let stride =
            usize::try_from(self.strides[0]).ok().filter(|_| self.has_rows_of::<T>())? / size_of::<T>();
        // SAFETY: the cells are readable for 'a, aligned and of this type.
        Some(unsafe { ArrayView2::from_shape_ptr(self.shape.strides([stride, 1]), self.start.cast()) })
    }

    /// A row in place, if it is an aligned slice of `T`.
    pub(crate) fn row_slice<T: Real>(&self, row: usize) -> Option<&[T]> {
        (row < self.shape[0] && self.has_rows_of::<T>())
            // SAFETY: the row is within the shape, contiguous, aligned and of this type.
            .then(|| unsafe { std::slice::from_raw_parts(self.address(row, 0).cast(), self.shape[1]) })
    }

    /// Converts these columns of each row into a row-major matrix.
    pub(crate) fn gather(&self, columns: &[usize], mut out: ArrayViewMut2<f64>) {
        fn typed<T: Real>(row: &[T], columns: &[usize], out: &mut [f64]) {
            out.iter_mut().zip(columns).for_each(|(out, &j)| *out = row[j].widen());
        }
        let cells = out.as_slice_mut().expect("it is row-major");
        for (i, out) in cells.chunks_exact_mut(columns.len().max(1)).enumerate() {
            match (self.row_slice::<f32>(i), self.row_slice::<f64>(i)) {
                (Some(row), _) => typed(row, columns, out),
                (_, Some(row)) => typed(row, columns, out),
                _ => out.chunks_mut(1).zip(columns).for_each(|(out, &j)| self.read_row(i, j, out)),
            }
        }
    }

    /// Converts `out.len()` values of a row, from column `first` on.
    #[inline(always)]
    pub(crate) fn read_row<T: Real>(&self, row: usize, first: usize, out: &mut [T]) {
        assert!(row < self.shape[0] && first + out.len() <= self.shape[1]);
        let mut done = 0;
        while done < out.len() {
            let (start, count) = self.run(row, first + done, out.len() - done);
            // SAFETY: the cells are within the shape, and within one chunk.
            unsafe { self.read_run(start, &mut out[done..][..count]) };
            done += count;
        }
    }

    /// # Safety
    /// `out.len()` cells of a row must be readable from `start` on.
    #[inline(always)]
    unsafe fn read_run<T: Real>(&self, start: *const u8, out: &mut [T]) {
        let from = (start, self.strides[1], self.swapped);
        // SAFETY: the caller's promise, and each arm reads the stored type.
        unsafe {
            match self.element {
                Element::Bool => convert(from, out, |x: u8| T::of_small(i32::from(x != 0))),
                Element::U8 => convert(from, out, |x: u8| T::of_small(x.into())),
                Element::I8 => convert(from, out, |x: i8| T::of_small(x.into())),
                Element::U16 => convert(from, out, |x: u16| T::of_small(x.into())),
                Element::I16 => convert(from, out, |x: i16| T::of_small(x.into())),
                Element::U32 => convert(from, out, |x: u32| T::of(x.into())),
                Element::I32 => convert(from, out, |x: i32| T::of(x.into())),
                Element::U64 => convert(from, out, |x: u64| T::of(x as f64)),
                Element::I64 => convert(from, out, |x: i64| T::of(x as f64)),
                Element::F16 => convert(from, out, |x: u16| T::of(widen_half(x).into())),
                Element::BF16 | Element::WidenedF8 { .. } => {
                    convert(from, out, |x: u16| T::of(f32::from_bits(u32::from(x) << 16).into()))
                }
                Element::F32 => convert(from, out, |x: f32| T::of(x.into())),
                Element::F64 => convert(from, out, T::of),
            }
        }
    }
}

/// A float16 from its bits, in steps that vectorise: `half`'s own conversion takes five times as long.
#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let normal = (size << 13) + if size >= 0x7c00 { 224 << 23 } else { 112 << 23 };
    let subnormal = (size as i32 as f32 / 16_777_216.0).to_bits();
    f32::from_bits(sign | if size < 0x400 { subnormal } else { normal })
}

/// # Safety
/// `out.len()` values of type `E` must be readable from `start`, `step` bytes apart.
#[inline(always)]
unsafe fn convert<E: Pod, T>(
    (start, step, swapped): (*const u8, isize, bool),
    out: &mut [T],
    cast: impl Fn(E) -> T,
) {
    // SAFETY: the caller's promise. The first loop has a constant step, so that it vectorises.
    unsafe {
        if step == size_of::<E>() as isize && !swapped {
            for (index, value) in out.iter_mut().enumerate() {
                *value = cast(start.cast::<E>().add(index).read_unaligned());
            }
        } else {
            for (index, value) in out.iter_mut().enumerate() {
                let mut stored = start.offset(index as isize * step).cast::<E>().read_unaligned();
                if swapped {
                    bytemuck::bytes_of_mut(&mut stored).reverse();
                }
                *value = cast(stored);
            }
        }
    }
}

#[test]
fn every_float16_is_widened_exactly() {
    for bits in 0..=u16::MAX {
        let (ours, theirs) = (widen_half(bits), half::f16::from_bits(bits).to_f32());
        assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{bits:#x}");
    }
}
