//! Data that Python serves in blocks of rows, from a file or a cluster, as an operator.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use seraplot::{BlockSource, Context, Costs, Element, Facts, Partial, Precision, Reading, Request, Result};

use crate::arrays::element;
use crate::call::foreign;
use crate::passes::{read_partial, write_request};

/// Nominal bytes a second from a file or a cluster's storage.
const READ_RATE: f64 = 1.5e9;
/// Each pass is expensive, so it takes more vectors than one over memory.
const BLOCK: usize = 32;
/// The Gram matrix of each block must stay small beside the block.
const GRAM_LIMIT: usize = 4096;

/// An object with `shape`, `dtype`, `entries` (stored values if its blocks are sparse, else `None`) and
/// `reduce(request)`, which returns the merged partial result of all its blocks. It may answer with more
/// precision than was asked for, and with the full scatter for its diagonal.
pub struct Blocks {
    source: Py<PyAny>,
    pub shape: [usize; 2],
    pub element: Element,
    entries: Option<usize>,
}

impl Blocks {
    pub fn new(source: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self {
            shape: source.getattr("shape")?.extract()?,
            element: element(source.getattr("dtype")?.cast::<PyArrayDescr>()?)?,
            entries: source.getattr("entries")?.extract()?,
            source: source.clone().unbind(),
        })
    }
}

impl BlockSource for &Blocks {
    fn facts(&self) -> Facts<'_> {
        let dense = Facts::dense(self.shape, self.element);
        let Some(entries) = self.entries else { return dense };
        let precision = Precision::Double;
        Facts { precision, least_precision: precision, longest_sum: entries.min(self.shape[0]), ..dense }
    }

    fn costs(&self, cx: &Context, reading: &Reading) -> Costs {
        let [n, p] = self.shape.map(|len| len as f64);
        let (costs, bytes) = match self.entries {
            None => (
                Costs::dense(cx, self.shape, self.element, true, reading),
                n * p * self.element.size() as f64,
            ),
            Some(entries) => (
                Costs::sparse(self.shape, entries, (entries as f64).powi(2) / n.max(1.0) / 2.0),
                12.0 * entries as f64,
            ),
        };
        Costs {
            read: costs.read + bytes / READ_RATE,
            block: BLOCK,
            least_block: BLOCK,
            gram_limit: GRAM_LIMIT,
            ..costs
        }
    }

    fn reduce(&self, _: &Context, request: Request) -> Result<Partial> {
        let reduce = |py: Python| {
            read_partial(&self.source.bind(py).call_method1("reduce", (write_request(py, request)?,))?)
        };
        Python::attach(reduce).map_err(foreign)
    }
}
