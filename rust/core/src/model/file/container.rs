//! The safetensors file itself: the length of its header, the header, and the bytes of the tensors.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use safetensors::SafeTensorError;
use safetensors::tensor::Metadata;

use super::Tensor;
use super::layout::Shapes;
use crate::base::{Error, Result, buffer, ensure_room, require};

/// The only key of the metadata. With several, their order and so the file's bytes would vary between runs.
const DOCUMENT_KEY: &str = "seraplot";

/// The limit of the safetensors format.
const LONGEST_HEADER: u64 = 100_000_000;

/// A file whose header has been read, and agrees with its size.
pub struct Reader {
    file: File,
    header: Metadata,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        file.by_ref().take(size_of::<u64>() as u64).read_to_end(&mut start)?;
        let size = file.metadata()?.len();
        let Ok(header_size) = start.as_slice().try_into().map(u64::from_le_bytes) else {
            return Err(Error::Invalid(format!("it is truncated: it has only {} bytes", start.len())));
        };
        require!(
            header_size <= LONGEST_HEADER,
            "it is not a safetensors file{}",
            if start[0] == 0x80 { "; it may be a pickle, which is never run here" } else { "" }
        );
        let data_start = start.len() as u64 + header_size;
        require!(data_start <= size, "it is truncated within its header, or is not a safetensors file");
        let mut text = buffer::<u8>(header_size as usize)?;
        file.read_exact(&mut text)?;
        ensure_room(text.len() / 2)?;
        let header: Metadata = serde_json::from_slice(&text).map_err(|error| {
            Error::Invalid(format!("it is not a safetensors file, or its header is damaged ({error})"))
        })?;
        let expected = data_start.saturating_add(header.data_len() as u64);
        require!(size >= expected, "it is truncated: it has {size} of its {expected} bytes");
        require!(size == expected, "it has {} bytes after its last tensor", size - expected);
        Ok(Self { file, header })
    }

    pub fn document(&self) -> Result<&str> {
        let document = self.header.metadata().as_ref().and_then(|metadata| metadata.get(DOCUMENT_KEY));
        let foreign = || Error::Invalid("it is a safetensors file, but not a seraplot model".into());
        document.map(String::as_str).ok_or_else(foreign)
    }

    pub fn shapes(&self) -> Shapes<'_> {
        self.header.tensors().into_iter().map(|(name, info)| (name, info.shape.as_slice())).collect()
    }

    pub fn tensors(mut self) -> Result<BTreeMap<String, Tensor>> {
        let mut tensors = BTreeMap::new();
        for name in self.header.offset_keys() {
            let info = self.header.info(&name).expect("the header listed this name");
            let tensor = Tensor::read(&name, info, &mut self.file)?;
            tensors.insert(name, tensor);
        }
        Ok(tensors)
    }
}

/// The safetensors crate leaves the file readable by its owner alone, and perhaps not yet on the disk.
pub fn write<'a>(
    path: &Path,
    document: String,
    tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    // The safetensors crate allocates the header, and a buffer of 1 MiB, unchecked.
    ensure_room(document.len() + (1 << 18))?;
    let metadata = HashMap::from([(DOCUMENT_KEY.to_owned(), document)]);
    safetensors::serialize_to_file(tensors, Some(metadata), path).map_err(|error| match error {
        SafeTensorError::IoError(error) => error.into(),
        other => Error::Invalid(format!("the model does not fit in a safetensors file: {other}")),
    })
}
