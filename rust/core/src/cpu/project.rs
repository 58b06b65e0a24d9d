//! Applying a fitted model to rows: `A (diag(gain) W)ᵀ + 1 biasᵀ`. Threads own rows of the result.

use ndarray::{Array1, ArrayViewMut2, Axis};

use super::extent::first_not_finite;
use super::load::{Loader, Source};
use super::unpacked;
use crate::base::{Context, Result, chunks, ensure_room};
use crate::data::Dense;
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::simd::{Real, axpy, kernel};
use crate::kernel::tile::{LINE, Tile, padded};
use crate::pass::{Affine, Reading};

/// Tile heights are multiples of this, which every register block divides.
pub const ROW_STEP: usize = 24;
/// Columns of the packed weights that lie together: a whole number of register blocks.
const PANEL_LINES: usize = 6;
/// Bytes along a line, and in all, of a tile.
const TILE_BYTES: [usize; 2] = [2 << 10, 192 << 10];

/// The transpose of a map's weights, in panels of columns.
pub struct Weights<T>(pub Vec<Tile<T>>);

impl<T: Real> Weights<T> {
    /// Packs `weightsᵀ * gain` in panels of at most `width` columns.
    pub fn pack(cx: &Context, weights: Dense, gain: Option<&Array1<f64>>, width: usize) -> Result<Self> {
        let [outputs, inputs] = weights.dim();
        ensure_room(gain.map_or(0, Array1::len))?;
        let reading = Reading { scale: gain.cloned(), ..Reading::plain(T::ELEMENT.precision()) };
        let loader = Loader::new(cx, Source::Dense(weights.t()), &reading)?;
        let threads = cx.threads_for(32.0 * (outputs * inputs) as f64);
        let panels = cx.map(threads, chunks(0..outputs, width), |columns| {
            let mut panel = Tile::empty();
            loader.load_rows(0..inputs, columns, &mut panel, &mut Tile::empty())?;
            Ok(panel)
        });
        panels.map(Self)
    }

    /// The same as one panel.
    pub fn pack_whole(cx: &Context, weights: Dense, gain: Option<&Array1<f64>>) -> Result<Tile<T>> {
        let [outputs, inputs] = weights.dim();
        Self::pack(cx, weights, gain, outputs)?.0.pop().map_or_else(|| Tile::zeros(inputs, 0), Ok)
    }
}

/// Writes the image of each row of A, and says whether all of it is finite.
pub fn apply<T: Real>(cx: &Context, a: &Loader<T>, map: &Affine, mut out: ArrayViewMut2<T>) -> Result<bool> {
    let ([n, p], k) = (a.shape, out.ncols());
    ensure_room(k)?;
    let bias = map.bias.as_ref().map(|bias| bias.iter().map(|&term| T::of(term)).collect::<Vec<_>>());
    if unpacked::multiply(cx, a, map.weights, out.view_mut())? {
        if let Some(gain) = &map.gain {
            out.zip_mut_with(gain, |score, &gain| *score *= T::of(gain));
        }
        return Ok(finish(cx.simd, out, bias.as_deref()));
    }
    let panel_width = PANEL_LINES * LINE / size_of::<T>();
    let Weights(panels) = Weights::<T>::pack(cx, map.weights, map.gain.as_ref(), panel_width)?;
    let [line, all] = TILE_BYTES.map(|bytes| bytes / size_of::<T>());
    let width = p.div_ceil(p.div_ceil(if a.row_major { line } else { line / 4 }).max(1)).max(1);
    // A narrow tile stays in the first-level cache.
    let height =
        (all / width).clamp(4 * ROW_STEP, if a.row_major { 8 } else { 16 } * ROW_STEP) / ROW_STEP * ROW_STEP;
    let in_place = a.suits_in_place(k);
    // Many weights lie in a far cache, so these panels each fetch the next. The last two fetch the next tile, which
    // would otherwise crowd this one out.
    let early = panels.len().saturating_sub(2);
    cx.begin_pass(n);
    let finite = cx.for_parts(
        2.0 * n as f64 * (p + 8) as f64 * padded::<T>(k) as f64,
        out,
        (Axis(0), if k > panel_width { 2 } else { 1 } * ROW_STEP),
        || Ok(Tile::empty()),
        |tile, task, mut out| {
            let mut finite = true;
            for (rows, mut out) in chunks(task, height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
                if p == 0 {
                    out.fill(T::zero());
                }
                for columns in chunks(0..p, width) {
                    let work = rows.len() * columns.len() * (k - early * panel_width);
                    let ahead = &mut match columns.end < p {
                        true => a.ahead(rows.clone(), columns.end..columns.end + width, work),
                        false => a.ahead(rows.end..rows.end + height, 0..width, work),
                    };
                    let block = match in_place {
                        true => a.in_place(rows.clone(), columns.clone()),
                        false => a.load(rows.clone(), columns.clone(), tile)?,
                    };
                    let update = if columns.start == 0 { Update::Replace } else { Update::Add };
                    for (i, out) in out.axis_chunks_iter_mut(Axis(1), panel_width).enumerate() {
                        let weights = panels[i].block(columns.clone(), 0..out.ncols());
                        let ahead = match i < early {
                            true => &mut panels[i + 1].prefetch(columns.clone(), block.len() * panel_width),
                            false => &mut *ahead,
                        };
                        gemm(cx.simd, out, update, block, weights, ahead);
                    }
                }
                finite &= finish(cx.simd, out, bias.as_deref());
                cx.advance(rows.len())?;
            }
            Ok(finite)
        },
    )?;
    Ok(!finite.contains(&false))
}

kernel! {
    /// Adds the bias to each row of a contiguous block, and says whether all of it is finite.
    pub fn finish<T: Real>(simd: S, out: ArrayViewMut2<'_, T>, bias: Option<&[T]>) -> bool {
        let cells = out.into_slice().expect("the output is row-major");
        if let Some(bias) = bias {
            for row in cells.chunks_exact_mut(bias.len().max(1)) {
                axpy(simd, row, T::one(), bias);
            }
        }
        first_not_finite(cells).is_none()
    }
}
