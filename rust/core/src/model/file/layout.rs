//! The checks that need only a file's header: the type and the shape of each entry that has a meaning here.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::{Error, Result, require};

pub type Shapes<'a> = BTreeMap<String, &'a [usize]>;

const ESTIMATORS: [&str; 3] = ["PCA", "IncrementalPCA", "TruncatedSVD"];
const FOR_EACH_COMPONENT: [&str; 3] =
    ["explained_variance_", "explained_variance_ratio_", "singular_values_"];
const FOR_EACH_FEATURE: [&str; 5] =
    ["mean_", "scale_", "_constant_units", "_exact_mean.rounded", "_exact_mean.remainder"];
const LABELS: [&str; 2] = ["feature_names_in_", "_column_labels"];

/// The size of the file does not bound the other dimension of an empty tensor.
const LONGEST_DIMENSION: usize = u32::MAX as usize;

pub fn check(document: &Value, shapes: &Shapes) -> Result<()> {
    let estimator = document["estimator"].as_str().unwrap_or_default();
    require!(ESTIMATORS.contains(&estimator), "the estimator {estimator:?} is not one of {ESTIMATORS:?}");
    require!(document["parameters"].is_object(), "the model has no parameters");
    let whiten = document["parameters"].get("whiten");
    require!(
        if estimator == "TruncatedSVD" { whiten.is_none() } else { whiten.is_some_and(Value::is_boolean) },
        "whiten must be true or false, and only a PCA has it"
    );
    for (name, shape) in shapes {
        let is_plausible = shape.len() <= 2 && shape.iter().all(|&length| length <= LONGEST_DIMENSION);
        require!(is_plausible, "{name} has the shape {shape:?}, which is too large for any model");
        let entry = name.split('.').try_fold(document, |parent, key| parent.get(key));
        require!(entry.is_none(), "{name} is stored twice");
    }
    let [k, p] = dimensions(document, shapes)?;
    for (names, length) in [(&FOR_EACH_COMPONENT[..], k), (&FOR_EACH_FEATURE[..], p)] {
        for &name in names {
            require!(document[name].is_null(), "{name} must be an array of numbers");
            if let Some(shape) = shapes.get(name) {
                require!(
                    *shape == [length],
                    "{name} has the shape {shape:?}, but components_ of shape ({k}, {p}) needs {length} values"
                );
            }
        }
    }
    for name in LABELS {
        let is_valid = |labels: &Vec<Value>| labels.len() == p && labels.iter().all(Value::is_string);
        require!(
            !shapes.contains_key(name)
                && (document[name].is_null() || document[name].as_array().is_some_and(is_valid)),
            "{name} must be a list of {p} strings"
        );
    }
    check_exact_mean(document, shapes)?;
    check_numbers(document, shapes, [k, p])
}

/// k and p.
fn dimensions(document: &Value, shapes: &Shapes) -> Result<[usize; 2]> {
    match shapes.get("components_") {
        Some(&&[k, p]) => Ok([k, p]),
        Some(shape) => {
            Err(Error::Invalid(format!("components_ must have 2 dimensions, not {}", shape.len())))
        }
        None => {
            let is_stream = document["state"].is_object() && document.get("components_").is_none();
            let p = document["n_features_in_"].as_u64().filter(|_| is_stream);
            Ok([0, p.and_then(|p| p.try_into().ok()).ok_or(Error::Missing("components_"))?])
        }
    }
}

fn check_exact_mean(document: &Value, shapes: &Shapes) -> Result<()> {
    let has = |name: &str| shapes.contains_key(name);
    let is_present = document["_exact_mean"].is_object();
    require!(
        (is_present || document["_exact_mean"].is_null())
            && !has("_exact_mean")
            && has("_exact_mean.rounded") == is_present
            && has("_exact_mean.remainder") == is_present,
        "_exact_mean must have both of its terms, or neither"
    );
    Ok(())
}

fn check_numbers(document: &Value, shapes: &Shapes, [k, p]: [usize; 2]) -> Result<()> {
    for name in ["n_components_", "n_features_in_", "n_samples_"] {
        let is_count = !shapes.contains_key(name) && document.get(name).is_none_or(Value::is_u64);
        require!(is_count, "{name} must be an integer from 0 up");
    }
    for (name, length) in [("n_components_", k), ("n_features_in_", p)] {
        let agrees = document.get(name).is_none_or(|count| count == length);
        require!(agrees, "{name} is {}, but components_ has the shape ({k}, {p})", document[name]);
    }
    require!(
        document.get("noise_variance_").is_none_or(Value::is_number)
            && shapes.get("noise_variance_").is_none_or(|shape| shape.is_empty()),
        "noise_variance_ must be one number"
    );
    Ok(())
}
