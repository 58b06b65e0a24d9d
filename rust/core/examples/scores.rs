//! Applies a model that Python saved: `scores MODEL < rows > scores`, both as raw float32 in row-major order.

use std::error::Error;
use std::io::{Read, Write, stdin, stdout};

use seraplot::ndarray::Array2;
use seraplot::{Context, Dense, ModelFile, Transform};

const BLOCK_BYTES: usize = 1 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let file = ModelFile::load(std::env::args_os().nth(1).ok_or("usage: scores MODEL < rows > scores")?)?;
    let model = file.model()?;
    let [k, p] = model.components.dim();
    let map = model.forward()?;
    let cx = Context::default();

    let row_bytes = p.max(1) * size_of::<f32>();
    loop {
        let mut bytes = Vec::new();
        stdin().take(BLOCK_BYTES.next_multiple_of(row_bytes) as u64).read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(stdout().flush()?);
        }
        if !bytes.len().is_multiple_of(row_bytes) {
            return Err(format!("the input ends within a row of {p} values").into());
        }
        let values = bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect();
        let rows = Array2::from_shape_vec((bytes.len() / row_bytes, p), values)?;
        let mut scores = Array2::<f32>::zeros((rows.nrows(), k));
        Dense::from(rows.view()).apply(&cx, &map, scores.view_mut().into())?;
        stdout().write_all(&scores.iter().flat_map(|score| score.to_le_bytes()).collect::<Vec<_>>())?;
    }
}
