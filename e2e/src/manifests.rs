//! Reading YAML manifests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).context("parsing YAML")?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// The objects in a file that doesn't change. Each file is parsed once, as large ones take long in a debug build.
pub fn read(path: &Path) -> Result<Arc<[Value]>> {
    static PARSED: Mutex<BTreeMap<PathBuf, Arc<[Value]>>> = Mutex::new(BTreeMap::new());
    if let Some(objects) = PARSED.lock().get(path) {
        return Ok(objects.clone());
    }
    let context = || format!("reading {}", path.display());
    let objects: Arc<[Value]> = parse(&fs::read_to_string(path).with_context(context)?).with_context(context)?.into();
    PARSED.lock().insert(path.to_owned(), objects.clone());
    Ok(objects)
}

/// The CRDs among the YAML files in `dir`.
pub fn read_crds(dir: &Path) -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("reading {}", dir.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            crds.extend(read(&path)?.iter().filter(|object| object["kind"] == "CustomResourceDefinition").cloned());
        }
    }
    ensure!(!crds.is_empty(), "{} holds no CRDs", dir.display());
    Ok(crds)
}
