//! Copies between the host and a GPU. The driver copies ordinary memory on one thread, at a sixth of the
//! bus's rate, so large matrices go through pinned buffers that several threads fill or empty.

use std::ops::Range;
use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys::*;
use ndarray::Array2;

use super::device::lock;
use super::{Gpu, Matrix, Stream, View, checked};
use crate::base::{Element, Result, buffer, chunks, zeros};
use crate::data::Dense;
use crate::kernel::simd::Real;

/// The bytes of a pinned buffer.
const BUFFER: usize = 4 << 20;
/// Copies up to this size are left to the driver, and no thread gets less.
const SMALL: usize = 512 << 10;
/// This many threads keep up with the bus.
const MAX_THREADS: usize = 16;

/// Page-locked host memory, and the event that follows its last copy. It is never freed.
pub(super) struct Pinned {
    start: usize,
    copied: usize,
}

/// Lends a pinned buffer to `task`, whose second argument marks the end of its copy on `stream`.
fn with_pinned(
    stream: Stream,
    task: impl FnOnce(&mut [u8], &dyn Fn() -> Result<CUevent>) -> Result<()>,
) -> Result<()> {
    let device = stream.device;
    let oldest = {
        let mut queue = lock(&device.pinned);
        // SAFETY: events are never destroyed.
        let is_free = |pinned: &Pinned| unsafe { checked!(device, cuEventQuery(pinned.copied as _)).is_ok() };
        if queue.len() >= MAX_THREADS || queue.front().is_some_and(is_free) {
            queue.pop_front()
        } else {
            None
        }
    };
    // SAFETY: the buffer has this size, is initialised, and is this thread's alone after its last copy.
    unsafe {
        let pinned = match oldest {
            Some(pinned) => pinned,
            None => {
                let mut start = null_mut();
                let copied = device.new_event()?;
                checked!(device, cuMemHostAlloc(&mut start, BUFFER, 0))?;
                start.cast::<u8>().write_bytes(0, BUFFER);
                Pinned { start: start as usize, copied }
            }
        };
        let event = pinned.copied as CUevent;
        let mark = || checked!(device, cuEventRecord(event, stream.raw as _)).map(|()| event);
        let result = checked!(device, cuEventSynchronize(event))
            .and_then(|()| task(std::slice::from_raw_parts_mut(pinned.start as *mut u8, BUFFER), &mark));
        lock(&device.pinned).push_back(pinned);
        result
    }
}

/// Writes these cells of `x`, counted row by row, next to each other and in this machine's byte order.
fn pack(x: Dense, cells: Range<usize>, out: &mut [u8]) {
    let [_, width] = x.dim();
    let [_, step] = x.strides();
    let size = x.stored().size();
    let adjacent = step == size as isize || width == 1;
    let mut next = cells.start;
    while next < cells.end {
        let wanted =
            (cells.end - next).min(if x.is_contiguous() { usize::MAX } else { width - next % width });
        let (from, count) = x.run(next / width, next % width, wanted);
        let to = &mut out[(next - cells.start) * size..][..count * size];
        // SAFETY: `count` cells of `x` lie `step` apart from `from` on, and `to` has room for them.
        unsafe {
            match size {
                _ if adjacent => from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()),
                1 => gather::<1>(from, step, to),
                2 => gather::<2>(from, step, to),
                4 => gather::<4>(from, step, to),
                _ => gather::<8>(from, step, to),
            }
        }
        if x.is_swapped() {
            to.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        next += count;
    }
}

/// [`pack`], with each cell widened to float32.
fn pack_widened(x: Dense, cells: Range<usize>, out: &mut [u8]) {
    let [_, width] = x.dim();
    let mut values = [0f32; 1024];
    let mut next = cells.start;
    while next < cells.end {
        let count = (cells.end - next).min(width - next % width).min(values.len());
        x.read_row(next / width, next % width, &mut values[..count]);
        let bytes: &[u8] = bytemuck::cast_slice(&values[..count]);
        out[(next - cells.start) * size_of::<f32>()..][..bytes.len()].copy_from_slice(bytes);
        next += count;
    }
}

impl Element {
    /// The type that values have once they are uploaded. No kernel reads bfloat16.
    pub(in crate::cuda) fn on_device(self) -> Self {
        if matches!(self, Self::BF16 | Self::WidenedF8 { .. }) { Self::F32 } else { self }
    }
}

/// # Safety
/// As many cells as `to` holds must be readable from `from` on, `step` bytes apart.
unsafe fn gather<const SIZE: usize>(from: *const u8, step: isize, to: &mut [u8]) {
    for (index, cell) in (0..).zip(to.as_chunks_mut::<SIZE>().0) {
        // SAFETY: the caller's promise.
        *cell = unsafe { from.offset(index * step).cast::<[u8; SIZE]>().read() };
    }
}

impl Stream {
    /// Copies a view with any strides to the host, row by row, after the work on this stream. It needs no
    /// kernel: all the bytes that a few rows span are copied, and their cells are picked on the host.
    pub(in crate::cuda) fn read(self, x: View, out: &mut [u8]) -> Result<()> {
        assert!(x.shifts.is_none() && x.bytes() == out.len());
        if x.is_empty() {
            return Ok(());
        }
        let size = x.element.size();
        let row_bytes = x.shape[1] * size;
        let height = (BUFFER / x.strides[0].unsigned_abs().max(1)).max(1);
        let mut staging = Vec::new();
        for (rows, out) in chunks(0..x.shape[0], height).zip(out.chunks_mut(height * row_bytes)) {
            let slab = x.rows(rows);
            let reach = [0, 1].map(|axis| (slab.shape[axis] as isize - 1) * slab.strides[axis]);
            let before: usize = reach.iter().map(|bytes| bytes.min(&0).unsigned_abs()).sum();
            let span = size + reach.iter().map(|bytes| bytes.unsigned_abs()).sum::<usize>();
            if staging.len() < span {
                staging = buffer::<u8>(span)?;
            }
            // SAFETY: the span lies between cells of one allocation, and `staging` holds it once the copy is done.
            let cells = unsafe {
                let to = staging.as_mut_ptr().cast();
                let from = slab.start - before as u64;
                checked!(self.device, cuMemcpyDtoHAsync_v2(to, from, span, self.raw as _))
                    .and(self.synchronize())?;
                Dense::from_raw(staging.as_ptr().add(before).cast(), slab.shape, slab.strides, x.element)
            };
            pack(cells, 0..slab.cells(), out);
        }
        Ok(())
    }
}

impl Gpu {
    /// The threads for a copy of this size, and the bytes that each takes at a time.
    fn shares(&self, bytes: usize) -> (usize, usize) {
        let threads = self.host.threads().min(MAX_THREADS);
        (threads, (bytes / (2 * threads)).next_power_of_two().clamp(SMALL, BUFFER))
    }

    /// Queues a copy of `x` on `stream`. The host's memory is not needed once it returns.
    pub(in crate::cuda) fn send(&self, x: Dense, to: View, stream: Stream) -> Result<()> {
        assert!(to.is_contiguous() && to.shape == x.dim() && to.element == x.stored().on_device());
        let pack = if to.element == x.stored() { pack } else { pack_widened };
        let size = to.element.size();
        let (threads, share) = self.shares(to.bytes());
        let copy = |cells: Range<usize>, staging: &mut [u8]| {
            let target = to.start + (cells.start * size) as u64;
            let bytes = cells.len() * size;
            pack(x, cells, staging);
            // SAFETY: both ranges hold these cells. The driver is done with pageable memory on return, and a
            // pinned buffer is marked.
            unsafe {
                checked!(
                    stream.device,
                    cuMemcpyHtoDAsync_v2(target, staging.as_ptr().cast(), bytes, stream.raw as _)
                )
            }
        };
        match to.bytes() {
            0 => Ok(()),
            1..=SMALL => copy(0..to.cells(), &mut buffer(to.bytes())?),
            _ => {
                let task =
                    |cells| with_pinned(stream, |staging, mark| copy(cells, staging).and(mark().map(drop)));
                self.host.map(threads, chunks(0..to.cells(), share / size), task).map(drop)
            }
        }
    }

    /// A row-major copy of a host matrix. Its type is [`Element::on_device`], except that transposing makes every type
    /// but float32 float64.
    pub(in crate::cuda) fn put(&self, x: Dense) -> Result<Matrix> {
        let by_columns = !x.is_row_major() && x.dim()[1] > 1;
        let lines = if by_columns { x.t() } else { x };
        let copy = self.matrix(lines.dim(), x.stored().on_device())?;
        self.send(lines, copy.view(), self.stream())?;
        // The GPU transposes far faster than the host.
        match (by_columns, copy.view().element) {
            (false, _) => Ok(copy),
            (true, Element::F32) => self.converted(copy.view().t(), Element::F32),
            (true, _) => self.converted(copy.view().t(), Element::F64),
        }
    }

    /// A column that holds these values of the given type.
    pub(in crate::cuda) fn put_slice<T: Pod>(&self, values: &[T], element: Element) -> Result<Matrix> {
        assert_eq!(size_of::<T>(), element.size());
        let step = size_of::<T>() as isize;
        // SAFETY: the slice lends these cells.
        self.put(unsafe { Dense::from_raw(values.as_ptr().cast(), [values.len(), 1], [step, step], element) })
    }

    /// Waits for `from`, and copies it to the host.
    pub(in crate::cuda) fn receive<T: Pod>(&self, from: View, out: &mut [T]) -> Result<()> {
        let (out, stream): (&mut [u8], _) = (bytemuck::cast_slice_mut(out), self.stream());
        assert!(from.is_contiguous() && from.bytes() == out.len());
        let copy = |first: usize, to: &mut [u8]| {
            let source = from.start + first as u64;
            // SAFETY: both ranges have this length, and each caller waits for the copy.
            unsafe {
                checked!(
                    stream.device,
                    cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), source, to.len(), stream.raw as _)
                )
            }
        };
        match out.len() {
            0 => Ok(()),
            1..=SMALL => copy(0, out).and(stream.synchronize()),
            bytes => {
                let (threads, share) = self.shares(bytes);
                let task = |(index, out): (usize, &mut [u8])| {
                    with_pinned(stream, |staging, mark| {
                        let copied = copy(index * share, &mut staging[..out.len()]);
                        let event = mark()?;
                        // SAFETY: events are never destroyed.
                        copied.and(unsafe { checked!(stream.device, cuEventSynchronize(event)) })?;
                        out.copy_from_slice(&staging[..out.len()]);
                        Ok(())
                    })
                };
                self.host.map(threads, out.chunks_mut(share).enumerate(), task).map(drop)
            }
        }
    }

    /// A float64 copy on the host.
    pub(in crate::cuda) fn get(&self, x: View) -> Result<Array2<f64>> {
        self.get_as(x)
    }

    pub(in crate::cuda) fn get_as<T: Real>(&self, x: View) -> Result<Array2<T>> {
        if !x.is_contiguous() || x.element != T::ELEMENT || x.shifts.is_some() {
            return self.get_as(self.converted(x, T::ELEMENT)?.view());
        }
        let mut out = zeros(x.shape[0], x.shape[1])?;
        self.receive(x, out.as_slice_mut().expect("it is row-major"))?;
        Ok(out)
    }
}
