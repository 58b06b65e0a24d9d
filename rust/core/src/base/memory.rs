//! Allocation that fails as an error. A failed ordinary allocation would abort the host process.

use std::alloc::{Layout, alloc_zeroed};

use bytemuck::Zeroable;
use ndarray::Array2;

use super::{Error, Result};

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
    #[cfg(target_os = "linux")]
    prepare_pages(start, layout.size());
    // SAFETY: the global allocator returned room for exactly `len` items, and zeros are valid ones.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), len, len) })
}

/// A zeroed row-major matrix.
pub fn zeros<T: Zeroable>(rows: usize, columns: usize) -> Result<Array2<T>> {
    let cells = buffer(rows.saturating_mul(columns))?;
    Ok(Array2::from_shape_vec((rows, columns), cells).expect("the buffer has the matrix's size"))
}

/// Checks that `count` float64 values can be had, ahead of code that allocates them unchecked.
pub fn ensure_room(count: usize) -> Result<()> {
    /// If less than this cannot be had, nothing else in the process will work either.
    const NEGLIGIBLE: usize = 1 << 15;
    if count < NEGLIGIBLE {
        return Ok(());
    }
    let mut probe = Vec::<f64>::new();
    probe.try_reserve_exact(count).map_err(|_| Error::OutOfMemory(count as u128 * 8))?;
    std::hint::black_box(&probe);
    Ok(())
}

/// Faulting a buffer in by small pages takes longer than most passes over it, and twice as long if they are
/// read first. So a large one asks for huge pages, and a middling one, which will all be used, is faulted now.
#[cfg(target_os = "linux")]
fn prepare_pages(start: *mut u8, bytes: usize) {
    const PAGE: usize = 4 << 10;
    const HUGE_PAGE: usize = 2 << 20;
    const MIDDLING: std::ops::Range<usize> = 256 << 10..32 << 20;
    let advise = |page: usize, advice| {
        let skip = start.align_offset(page);
        if bytes >= skip + page {
            // SAFETY: the range lies inside the allocation, and the advice changes no contents.
            unsafe { libc::madvise(start.add(skip).cast(), (bytes - skip) / page * page, advice) };
        }
    };
    advise(HUGE_PAGE, libc::MADV_HUGEPAGE);
    if MIDDLING.contains(&bytes) {
        advise(PAGE, libc::MADV_POPULATE_WRITE);
    }
}
