//! A canonical float64 CSR matrix S in device memory, and its products with a dense block through cuSPARSE.
//!
//! ```text
//! (S Q)[i, :] = Σ values[e] · Q[positions[e], :]   for e in starts[i]..starts[i + 1]
//! ```

use std::ops::Range;
use std::ptr::null_mut;

use cudarc::cusparse::sys::cudaDataType_t::CUDA_R_64F as DOUBLE;
use cudarc::cusparse::sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO as ZERO_BASED;
use cudarc::cusparse::sys::cusparseIndexType_t::CUSPARSE_INDEX_32I as NARROW;
use cudarc::cusparse::sys::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE as AS_IT_IS;
use cudarc::cusparse::sys::*;

use super::runtime::{Gpu, Matrix, View, checked};
use crate::base::{Element, Result, buffer, require};
use crate::data::{Indices, Sparse, Values};

pub struct Csr {
    starts: Matrix,
    positions: Matrix,
    values: Matrix,
    shape: [usize; 2],
}

/// A cuSPARSE descriptor, with the function that destroys it.
struct Descriptor<T> {
    raw: *mut T,
    destroy: unsafe extern "C" fn(*const T) -> cusparseStatus_t,
}

impl<T> Descriptor<T> {
    /// A null descriptor, to be destroyed by the function of this name, which cudarc declares as `declared`.
    fn new(gpu: &Gpu, name: &str, declared: unsafe fn(*const T) -> cusparseStatus_t) -> Result<Self> {
        // SAFETY: both callers give a function with its own name.
        let destroy = unsafe { gpu.device.toolkit()?.cusparse.function(name, declared)? };
        Ok(Self { raw: null_mut(), destroy })
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: it was created, and is destroyed once. Queued work holds no descriptors.
            unsafe { (self.destroy)(self.raw) };
        }
    }
}

fn describe(gpu: &Gpu, x: View) -> Result<Descriptor<cusparseDnMatDescr>> {
    assert!(x.is_contiguous() && x.element == Element::F64);
    let mut dense = Descriptor::new(gpu, "cusparseDestroyDnMat", cusparseDestroyDnMat)?;
    let [rows, columns] = x.shape.map(|len| len as i64);
    let order = cusparseOrder_t::CUSPARSE_ORDER_ROW;
    // SAFETY: it only records the view's shape and address.
    unsafe {
        checked!(
            gpu.device,
            cusparse::cusparseCreateDnMat(
                &mut dense.raw,
                rows,
                columns,
                columns,
                x.start as _,
                DOUBLE,
                order
            )
        )?
    };
    Ok(dense)
}

impl Csr {
    /// The lines of a canonical matrix as rows.
    pub fn upload(gpu: &Gpu, x: &Sparse) -> Result<Self> {
        assert!(x.canonical);
        let entries = x.entries();
        require!(
            entries.max(x.lines[0]).max(x.lines[1]) < i32::MAX as usize,
            "on a GPU a sparse matrix must have fewer than 2^31 - 1 rows, columns and entries; \
             use device='cpu'"
        );
        let narrowed = |wide: &[i64]| {
            let mut narrow = buffer::<i32>(wide.len())?;
            narrow.iter_mut().zip(wide).for_each(|(narrow, &wide)| *narrow = wide as i32);
            gpu.put_slice(&narrow, Element::I32)
        };
        let (starts, positions) = match &x.indices {
            Indices::Narrow(starts, positions) => {
                (gpu.put_slice(starts, Element::I32)?, gpu.put_slice(&positions[..entries], Element::I32)?)
            }
            Indices::Wide(starts, positions) => (narrowed(starts)?, narrowed(&positions[..entries])?),
        };
        let values = match &x.values {
            Values::Single(values) => {
                gpu.converted(gpu.put_slice(&values[..entries], Element::F32)?.view(), Element::F64)?
            }
            Values::Double(values) => gpu.put_slice(&values[..entries], Element::F64)?,
        };
        Ok(Self { starts, positions, values, shape: x.lines })
    }

    pub fn entries(&self) -> usize {
        self.values.shape[0]
    }

    /// A copy, because cuSPARSE's products with an implicit transpose do not repeat bit for bit.
    pub fn transposed(&self, gpu: &Gpu) -> Result<Self> {
        let other = Self {
            starts: gpu.zeros([self.shape[1] + 1, 1], Element::I32)?,
            positions: gpu.matrix(self.positions.shape, Element::I32)?,
            values: gpu.matrix(self.values.shape, Element::F64)?,
            shape: [self.shape[1], self.shape[0]],
        };
        if self.entries() == 0 {
            return Ok(other);
        }
        let [m, n, entries] = [self.shape[0], self.shape[1], self.entries()].map(|len| len as i32);
        let action = cusparseAction_t::CUSPARSE_ACTION_NUMERIC;
        let method = cusparseCsr2CscAlg_t::CUSPARSE_CSR2CSC_ALG_DEFAULT;
        let handle = gpu.sparse()?;
        let mut bytes = 0;
        // The query for the workspace and the conversion differ only in their last argument.
        macro_rules! convert {
            ($function:ident, $last:expr) => {
                checked!(
                    gpu.device,
                    cusparse::$function(
                        handle,
                        m,
                        n,
                        entries,
                        self.values.start as _,
                        self.starts.start as _,
                        self.positions.start as _,
                        other.values.start as _,
                        other.starts.start as _,
                        other.positions.start as _,
                        DOUBLE,
                        action,
                        ZERO_BASED,
                        method,
                        $last
                    )
                )
            };
        }
        // SAFETY: the indices were checked on the host, and the outputs and the workspace have their sizes.
        unsafe {
            convert!(cusparseCsr2cscEx2_bufferSize, &mut bytes)?;
            let work = gpu.matrix([1, bytes], Element::U8)?;
            convert!(cusparseCsr2cscEx2, work.start as _)?;
        }
        Ok(other)
    }

    /// The product with a contiguous float64 block.
    pub fn times(&self, gpu: &Gpu, block: View) -> Result<Matrix> {
        assert!(block.shape[0] == self.shape[1]);
        let image = gpu.zeros([self.shape[0], block.shape[1]], Element::F64)?;
        if self.entries() == 0 || block.is_empty() {
            return Ok(image);
        }
        let handle = gpu.sparse()?;
        let b = describe(gpu, block)?;
        let c = describe(gpu, image.view())?;
        let [rows, columns, entries] = [self.shape[0], self.shape[1], self.entries()].map(|len| len as i64);
        let [starts, positions, values] =
            [&self.starts, &self.positions, &self.values].map(|x| x.start as *mut _);
        let mut a = Descriptor::new(gpu, "cusparseDestroySpMat", cusparseDestroySpMat)?;
        let mut bytes = 0;
        let factors = [1f64, 0.0];
        let [one, zero] = [0, 1].map(|i| (&raw const factors[i]).cast());
        // The one algorithm for CSR that promises the same bits in every run.
        let method = cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG3;
        // SAFETY: the indices were checked on the host, the shapes agree, and the workspace has its size.
        unsafe {
            checked!(
                gpu.device,
                cusparse::cusparseCreateCsr(
                    &mut a.raw, rows, columns, entries, starts, positions, values, NARROW, NARROW,
                    ZERO_BASED, DOUBLE
                )
            )?;
            checked!(
                gpu.device,
                cusparse::cusparseSpMM_bufferSize(
                    handle, AS_IT_IS, AS_IT_IS, one, a.raw, b.raw, zero, c.raw, DOUBLE, method, &mut bytes
                )
            )?;
            let work = gpu.matrix([1, bytes], Element::U8)?;
            checked!(
                gpu.device,
                cusparse::cusparseSpMM(
                    handle,
                    AS_IT_IS,
                    AS_IT_IS,
                    one,
                    a.raw,
                    b.raw,
                    zero,
                    c.raw,
                    DOUBLE,
                    method,
                    work.start as _
                )
            )?;
        }
        Ok(image)
    }

    /// These rows with their zeros.
    pub fn expanded(&self, gpu: &Gpu, rows: Range<usize>) -> Result<Matrix> {
        let slab = gpu.matrix([rows.len(), self.shape[1]], Element::F64)?;
        let starts = self.starts.view().rows(rows.start..rows.end + 1);
        // SAFETY: the indices were checked on the host.
        unsafe { gpu.expand([starts, self.positions.view(), self.values.view()], slab.view())? };
        Ok(slab)
    }
}
