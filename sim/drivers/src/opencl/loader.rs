//! Which drivers a loader would load.

use std::{env, fs, path::Path};

/// Lists the libraries in `OCL_ICD_FILENAMES`, then those of the `.icd` files in the folder
/// `OCL_ICD_VENDORS`.
pub(super) fn libraries() -> Vec<String> {
    let variable = |name| env::var(name).unwrap_or_default();
    let mut files: Vec<_> = fs::read_dir(variable("OCL_ICD_VENDORS"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.sort();
    let named = variable("OCL_ICD_FILENAMES");
    let registered = files.iter().filter_map(|file| fs::read_to_string(file).ok());
    let file_name =
        |library: String| Some(Path::new(library.trim()).file_name()?.to_str()?.to_owned());
    named.split(':').map(str::to_owned).chain(registered).filter_map(file_name).collect()
}
