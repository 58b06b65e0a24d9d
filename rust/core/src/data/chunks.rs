//! A row-major matrix whose runs of rows lie apart in memory, such as a chunked Arrow column.
//!
//! A cell is known by its *offset*: the bytes that would precede it if the chunks were joined. Views of the
//! matrix work on offsets as they do on addresses, and an offset is translated only when cells are read.

use std::ops::Range;

use super::Dense;
use crate::base::{Element, Result, require};

/// Borrowed chunks of rows. [`Dense::from`] makes them one matrix, without a copy.
///
/// ```
/// use seraplot::ndarray::array;
/// use seraplot::{Chunks, Dense};
///
/// let (first, second) = (array![[2.0, 1.0]], array![[4.0, 2.0], [6.0, 3.0]]);
/// let chunks = Chunks::new([first.view().into(), second.view().into()])?;
/// assert_eq!(Dense::from(&chunks).t().row_to_array(1), array![1.0, 2.0, 3.0]);
/// # Ok::<(), seraplot::Error>(())
/// ```
#[derive(Debug)]
pub struct Chunks<'a> {
    chunks: Vec<Dense<'a>>,
    /// The offset of each chunk, and then that of the end.
    offsets: Vec<usize>,
    pub(super) shape: [usize; 2],
    pub(super) element: Element,
}

impl<'a> Chunks<'a> {
    /// The chunks must be contiguous by rows and in this machine's byte order, with one width and type.
    pub fn new(chunks: impl IntoIterator<Item = Dense<'a>>) -> Result<Self> {
        let chunks = Vec::from_iter(chunks);
        require!(!chunks.is_empty(), "there are no chunks of rows");
        let width = chunks[0].dim()[1];
        let element = chunks[0].stored();
        let mut offsets = vec![0];
        let mut rows = 0;
        for (index, chunk) in chunks.iter().enumerate() {
            require!(
                chunk.dim()[1] == width && chunk.stored() == element,
                "chunk {index} differs from the first in its width or type"
            );
            require!(chunk.is_contiguous() && !chunk.is_swapped(), "chunk {index} is not contiguous by rows");
            rows += chunk.dim()[0];
            offsets.push(rows * width * element.size());
        }
        Ok(Self { chunks, offsets, shape: [rows, width], element })
    }

    /// The address of the cell at this offset, and the offsets of its chunk. Beyond the end it is the last.
    pub(super) fn translate(&self, offset: usize) -> (*const u8, Range<usize>) {
        let index = self.offsets[1..self.chunks.len()].partition_point(|&start| start <= offset);
        let span = self.offsets[index]..self.offsets[index + 1];
        (self.chunks[index].address(0, 0).wrapping_add(offset - span.start), span)
    }
}
