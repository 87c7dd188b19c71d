//! Which columns of the samples are given.

use crate::{DeviceClass, Metric, text::did_you_mean};

/// The columns that are neither metrics, nor always given.
pub const EXTRA_COLUMNS: &[&str] = &["pci", "uuid", "simulated"];

/// The `typed` columns, and those that say when and of which device a sample is. Empty means all.
pub fn shown_columns(
    class: DeviceClass,
    typed: &[String],
    extra: &[&'static str],
) -> Result<Vec<String>, String> {
    let place: &[_] = match class {
        DeviceClass::Gpu => &["time", "node", "pci"],
        DeviceClass::MigDevice => &["time", "node", "pci", "gpu_instance"],
        DeviceClass::NetworkPort => &["time", "node", "device", "port"],
    };
    let known = class.metrics().map(Metric::name).chain(place.iter().chain(extra).copied());
    let mut shown: Vec<_> = typed.iter().map(|name| name.trim().to_lowercase()).collect();
    if let Some(name) = shown.iter().find(|name| !known.clone().any(|known| known == *name)) {
        return Err(format!("samples have no '{name}'{}", did_you_mean(name, known)));
    }
    if !shown.is_empty() {
        shown.extend(place.iter().map(|&name| name.to_owned()));
    }
    Ok(shown)
}
