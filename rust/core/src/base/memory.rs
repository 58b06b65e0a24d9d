//! Allocation that fails as an error. A failed ordinary allocation would abort the host process.

use std::alloc::{Layout, alloc_zeroed};
use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::Zeroable;
use ndarray::Array2;

use super::{Context, Error, Event, Result, task_len};

const PAGE: usize = 4 << 10;
/// Bytes of a buffer that is faulted in at once, because small pages that fault one by one take longer than
/// most passes over them, and twice as long if they are read first. A larger buffer is always fresh from the
/// system, which clears its huge pages.
const MIDDLING: Range<usize> = 256 << 10..32 << 20;

/// A zeroed buffer.
pub fn buffer<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let refusal = || Error::OutOfMemory(len as u128 * size_of::<T>() as u128);
    let layout = Layout::array::<T>(len).map_err(|_| refusal())?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the layout is not empty.
    let start = unsafe { alloc_zeroed(layout) };
    if start.is_null() {
        return Err(refusal());
    }
    advise(start, layout.size(), Advice::HugePages);
    if MIDDLING.contains(&layout.size()) {
        advise(start, layout.size(), Advice::FaultNow);
    }
    // SAFETY: the global allocator returned room for exactly `len` items, and zeros are valid ones.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), len, len) })
}

/// An empty vector with room for `len` items.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, len).map(|()| items)
}

/// Makes room for `more` items.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let len = items.len() as u128 + more as u128;
    items.try_reserve(more).map_err(|_| Error::OutOfMemory(len * size_of::<T>() as u128))
}

/// A zeroed row-major matrix.
pub fn zeros<T: Zeroable>(rows: usize, columns: usize) -> Result<Array2<T>> {
    let cells = buffer(rows.saturating_mul(columns))?;
    Ok(Array2::from_shape_vec((rows, columns), cells).expect("the buffer has the matrix's size"))
}

impl Context<'_> {
    /// [`buffer`], with the threads sharing the page faults and the clearing.
    #[track_caller]
    pub(crate) fn buffer<T: Zeroable + Send>(&self, len: usize) -> Result<Vec<T>> {
        /// Clearing a byte takes as long as this many operations.
        const FLOPS_PER_BYTE: f64 = 4.0;
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < MIDDLING.start {
            return buffer(len);
        }
        let threads = self.threads_for(FLOPS_PER_BYTE * bytes as f64);
        if bytes >= MIDDLING.end {
            // Threads that own columns would reach each huge page together, and each would clear a copy of it.
            let mut cells = buffer::<T>(len)?;
            self.map(threads, cells.chunks_mut(MIDDLING.end / 4 / size_of::<T>()), |part| {
                advise(part.as_mut_ptr().cast(), size_of_val(part), Advice::FaultNow);
                self.report(Event::Busy)
            })?;
            return Ok(cells);
        }
        let mut cells = with_capacity::<T>(len)?;
        advise(cells.as_mut_ptr().cast(), bytes, Advice::HugePages);
        let share = task_len(len, MIDDLING.start / 2 / size_of::<T>(), threads);
        self.map(threads, cells.spare_capacity_mut()[..len].chunks_mut(share), |part| {
            advise(part.as_mut_ptr().cast(), size_of_val(part), Advice::FaultNow);
            part.fill_with(MaybeUninit::zeroed);
            Ok(())
        })?;
        // SAFETY: every item has been zeroed, and zeros are valid ones.
        unsafe { cells.set_len(len) };
        Ok(cells)
    }

    /// [`zeros`] likewise.
    #[track_caller]
    pub(crate) fn zeros<T: Zeroable + Send>(&self, rows: usize, columns: usize) -> Result<Array2<T>> {
        let cells = self.buffer(rows.saturating_mul(columns))?;
        Ok(Array2::from_shape_vec((rows, columns), cells).expect("the buffer has the matrix's size"))
    }
}

/// Checks that `count` float64 values can be had, ahead of code that allocates them unchecked. The check holds until
/// the next large allocation, so it follows those that are checked.
pub fn ensure_room(count: usize) -> Result<()> {
    /// If less than this cannot be had, nothing else in the process will work either.
    const NEGLIGIBLE: usize = 1 << 15;
    if count < NEGLIGIBLE {
        return Ok(());
    }
    // The margin is for small allocations in between, and for the allocator's padding.
    std::hint::black_box(&with_capacity::<f64>(count.saturating_add(NEGLIGIBLE))?);
    Ok(())
}

enum Advice {
    HugePages,
    FaultNow,
}

/// Advises Linux on the whole pages inside a part of an allocation.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn advise(start: *mut u8, bytes: usize, advice: Advice) {
    const HUGE_PAGE: usize = 2 << 20;
    let page = match advice {
        Advice::HugePages => HUGE_PAGE,
        Advice::FaultNow => PAGE,
    };
    let skip = start.align_offset(page);
    #[cfg(target_os = "linux")]
    if bytes >= skip + page {
        let advice = match advice {
            Advice::HugePages => libc::MADV_HUGEPAGE,
            Advice::FaultNow => libc::MADV_POPULATE_WRITE,
        };
        // SAFETY: the range lies inside the allocation, and the advice changes no contents.
        unsafe { libc::madvise(start.add(skip).cast(), (bytes - skip) / page * page, advice) };
    }
}
