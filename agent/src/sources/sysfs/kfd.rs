//! The topology of AMD's compute driver.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    observations::KfdNode,
    sources::small_files::{list, read},
};

const XGMI_LINK: u64 = 11;
const KEPT: [&str; 9] = [
    "location_id",
    "domain",
    "vendor_id",
    "device_id",
    "unique_id",
    "drm_render_minor",
    "gfx_target_version",
    "simd_count",
    "simd_per_cu",
];

pub(super) fn nodes_folder(root: &Path) -> PathBuf {
    root.join("sys/class/kfd/kfd/topology/nodes")
}

/// Reads the KFD nodes that are GPUs, and skips the CPUs.
pub(super) fn nodes(root: &Path) -> Vec<KfdNode> {
    let folder = nodes_folder(root);
    let mut nodes: Vec<_> = list(&folder)
        .iter()
        .filter_map(|name| node(name.parse().ok()?, &folder.join(name)))
        .collect();
    nodes.sort_by_key(|node| node.id);
    nodes
}

fn node(id: u64, folder: &Path) -> Option<KfdNode> {
    let mut own = properties(folder);
    own.retain(|name, _| KEPT.contains(&name.as_str()));
    own.get("simd_count").filter(|&&count| count > 0)?;
    let each = |kind: &str| {
        let folder = folder.join(kind);
        list(&folder).into_iter().map(move |name| properties(&folder.join(name)))
    };
    Some(KfdNode {
        id,
        gpu_id: read(folder.join("gpu_id")).and_then(|text| text.parse().ok()),
        properties: own,
        memory_bytes: each("mem_banks").find_map(|bank| bank.get("size_in_bytes").copied()),
        xgmi_peers: each("io_links")
            .filter(|link| link.get("type") == Some(&XGMI_LINK))
            .filter_map(|link| link.get("node_to").copied())
            .collect(),
    })
}

fn properties(folder: &Path) -> BTreeMap<String, u64> {
    let text = read(folder.join("properties")).unwrap_or_default();
    let property = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.trim().parse().ok()?))
    };
    text.lines().filter_map(property).collect()
}
