//! A model as one safetensors file: its arrays as tensors, and everything else as one JSON document in the
//! metadata. `docs/serving.md` specifies the format.
//!
//! Entries that are not named here or in `layout.rs` are carried as they are.

mod checksum;
mod container;
mod layout;
mod replace;
mod tensor;

use std::collections::BTreeMap;
use std::path::Path;

use ndarray::Array1;
use serde_json::Value;
pub use tensor::Tensor;

use self::container::Reader;
use self::replace::replace;
use super::{ExactMean, Model};
use crate::base::{Error, Result, ensure_room, require};

/// Raised whenever a reader of the last version would get a wrong result from a new file.
const FORMAT_VERSION: u64 = 2;

/// The contents of a model's file, which have been checked.
///
/// ```no_run
/// use seraplot::ndarray::{Array2, array};
/// use seraplot::{Context, Dense, ModelFile, Transform};
///
/// let file = ModelFile::load("pca.safetensors")?;
/// let model = file.model()?;
/// let rows = array![[2.0, 1.0], [4.0, 2.0]];
/// let mut scores = Array2::<f64>::zeros((rows.nrows(), model.components.dim()[0]));
/// Dense::from(rows.view()).apply(&Context::default(), &model.forward()?, scores.view_mut().into())?;
/// # Ok::<(), seraplot::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ModelFile {
    document: Value,
    tensors: BTreeMap<String, Tensor>,
}

impl ModelFile {
    /// Checks a JSON document and its tensors, and adds the format version.
    pub fn new(document: &str, tensors: BTreeMap<String, Tensor>) -> Result<Self> {
        let document = parse(document)?;
        require!(!tensors.contains_key(checksum::NAME), "the name {} is the file's own", checksum::NAME);
        layout::check(&document, &tensors.iter().map(|(name, x)| (name.clone(), x.shape())).collect())?;
        Self::with_checked_values(document, tensors)
    }

    /// Reads a file. Its header is checked before any tensor is read or allocated, and then its checksum.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path).map_err(|error| match error {
            Error::Invalid(_) | Error::Missing(_) => {
                Error::Invalid(format!("cannot load {}: {error}", path.display()))
            }
            other => naming(path, other),
        })
    }

    /// Writes the file. After a failure or a crash, `path` holds either its earlier contents or all of these.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let document = self.document();
        let checksum = checksum::of(&document, &self.tensors);
        let tensors =
            self.tensors.iter().map(|(name, x)| (name.as_str(), x)).chain([(checksum::NAME, &checksum)]);
        replace(path, |draft| container::write(draft, document, tensors)).map_err(|error| naming(path, error))
    }

    /// The model, to be applied with [`Transform`](crate::Transform).
    pub fn model(&self) -> Result<Model<'_>> {
        let components = self.tensors.get("components_").ok_or(Error::Missing("components_"))?;
        ensure_room(8 * components.shape().iter().max().unwrap_or(&0))?;
        let exact_mean = self.vector("_exact_mean.rounded").zip(self.vector("_exact_mean.remainder"));
        let overflowed_noise = || self.vector("noise_variance_")?.first().copied();
        Ok(Model {
            components: components.matrix("components_")?,
            centred: self.document["estimator"] != "TruncatedSVD",
            whiten: self.document["parameters"]["whiten"] == true,
            mean: self.vector("mean_"),
            exact_mean: exact_mean.map(|(rounded, remainder)| ExactMean { rounded, remainder }),
            scale: self.vector("scale_"),
            constant_units: self.vector("_constant_units"),
            explained_variance: self.vector("explained_variance_"),
            singular_values: self.vector("singular_values_"),
            noise_variance: self.document["noise_variance_"].as_f64().or_else(overflowed_noise),
            samples: self.document["n_samples_"].as_u64().and_then(|n| n.try_into().ok()),
        })
    }

    /// The names of the columns, in the order that the model takes them, if it was fitted with names.
    pub fn feature_names(&self) -> Option<Vec<&str>> {
        self.document["feature_names_in_"].as_array()?.iter().map(Value::as_str).collect()
    }

    /// Everything but the arrays, as JSON.
    pub fn document(&self) -> String {
        self.document.to_string()
    }

    /// The arrays by name.
    pub fn into_tensors(self) -> BTreeMap<String, Tensor> {
        self.tensors
    }

    fn read(path: &Path) -> Result<Self> {
        let reader = Reader::open(path)?;
        let text = reader.document()?.to_owned();
        let document = parse(&text)?;
        let version = document["format_version"].as_u64().unwrap_or(0);
        require!(version > 0, "it has no format version");
        require!(
            version <= FORMAT_VERSION,
            "it was saved in format {version} by a newer seraplot; this one reads up to {FORMAT_VERSION}"
        );
        layout::check(&document, &reader.shapes())?;
        let mut tensors = reader.tensors()?;
        // Whatever the version says, which may be damaged too, a checksum that is there counts.
        match tensors.remove(checksum::NAME) {
            Some(stored) => checksum::verify(&stored, &text, &tensors)?,
            None => {
                require!(version == 1, "it is damaged: it has no checksum");
            }
        }
        Self::with_checked_values(document, tensors)
    }

    fn with_checked_values(mut document: Value, tensors: BTreeMap<String, Tensor>) -> Result<Self> {
        document["format_version"] = FORMAT_VERSION.into();
        let file = Self { document, tensors };
        // A stream that has seen too few rows has no axes yet.
        if file.tensors.contains_key("components_") {
            for name in ["components_", "_exact_mean.remainder"] {
                require!(file.tensors.get(name).is_none_or(Tensor::is_finite), "{name} must be finite");
            }
            let model = file.model()?;
            require!(model.noise_variance.is_none_or(|x| x >= 0.0), "noise_variance_ must be at least 0");
            model.forward()?;
        }
        Ok(file)
    }

    fn vector(&self, name: &str) -> Option<Array1<f64>> {
        self.tensors.get(name).map(Tensor::to_vector)
    }
}

fn parse(document: &str) -> Result<Value> {
    // A list of short names takes up to 24 times its text.
    ensure_room(3 * document.len())?;
    let object = serde_json::from_str(document).map(Value::Object);
    object
        .map_err(|error| Error::Invalid(format!("the model's metadata is not a valid JSON object ({error})")))
}

fn naming(path: &Path, error: Error) -> Error {
    let Error::Io { source, .. } = error else { return error };
    Error::Io { path: path.to_owned(), source }
}
