//! The CRC-32 of a model's document and tensors. It does not depend on their places in the file.

use std::collections::BTreeMap;

use crc32fast::Hasher;
use ndarray::arr0;
use safetensors::View;
use serde_json::json;

use super::Tensor;
use crate::base::{Result, require};

/// The name of the tensor that holds it.
pub const NAME: &str = "checksum";

/// The CRC-32 of the document and then, in the order of their names, of each tensor's `[name, type, shape]` as
/// JSON and its bytes.
pub fn of(document: &str, tensors: &BTreeMap<String, Tensor>) -> Tensor {
    let mut crc = Hasher::new();
    crc.update(document.as_bytes());
    for (name, tensor) in tensors {
        crc.update(json!([name, tensor.dtype(), tensor.shape()]).to_string().as_bytes());
        crc.update(&tensor.data());
    }
    Tensor::Integer(arr0(crc.finalize().into()).into_dyn())
}

/// Refuses contents that are not those of the stored checksum.
pub fn verify(stored: &Tensor, document: &str, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    require!(*stored == of(document, tensors), "it is damaged: its contents do not match its checksum");
    Ok(())
}
