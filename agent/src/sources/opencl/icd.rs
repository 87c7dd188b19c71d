//! Finding the installed OpenCL drivers (ICDs), and showing a child process only one of them.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    observations::{AMD, INTEL, NVIDIA},
    probe::Probe,
    sources::small_files::{list, read},
};

const NVIDIA_LIBRARY: &str = "libnvidia-opencl.so.1";
const MAX_DRIVERS: usize = 32;
/// Part of a library's name, and the vendors whose GPUs it opens.
const DRIVER_VENDORS: [(&str, &[u16]); 5] = [
    ("nvidia-opencl", &[NVIDIA]),
    ("amdocl", &[AMD]),
    ("igdrcl", &[INTEL]),
    ("intelocl", &[]),
    ("pocl", &[]),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Icd {
    /// A driver's library, by name or path.
    Library(String),
    /// No driver is registered, but `libOpenCL` may itself be one.
    Unregistered,
}

impl Icd {
    pub(crate) fn probe(&self, role: &'static str, time_limit: Duration) -> Probe {
        let probe = Probe::new(role, time_limit);
        match self {
            // ocl-icd reads the library from the first variable. The Khronos loader expects a
            // folder there, finds none, and reads the library from the second variable.
            Self::Library(library) => probe
                .with_variable("OCL_ICD_VENDORS", library)
                .with_variable("OCL_ICD_FILENAMES", library),
            Self::Unregistered => probe,
        }
    }

    /// Whether listing this driver's devices may open GPUs of `vendor`. True for an unknown driver.
    pub(crate) fn may_open(&self, vendor: u16) -> bool {
        let Self::Library(path) = self else { return false };
        let library = path.rsplit('/').next().unwrap_or(path);
        let known = DRIVER_VENDORS.iter().find(|(name, _)| library.contains(name));
        known.is_none_or(|(_, vendors)| vendors.contains(&vendor))
    }
}

impl fmt::Display for Icd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(library) => f.write_str(library),
            Self::Unregistered => f.write_str("libOpenCL"),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn vendors_folder() -> PathBuf {
    variable("OPENCL_VENDOR_PATH").unwrap_or_else(|| "/etc/OpenCL/vendors".to_owned()).into()
}

/// Every driver that a loader would try, once each. Never empty.
pub(crate) fn installed() -> Vec<Icd> {
    registered(MAX_DRIVERS)
}

/// A message if there are more drivers than [`installed`] returns.
pub(crate) fn excess() -> Option<String> {
    (registered(MAX_DRIVERS + 1).len() > MAX_DRIVERS).then(|| {
        format!("only the first {MAX_DRIVERS} OpenCL drivers are asked, and there are more")
    })
}

fn registered(limit: usize) -> Vec<Icd> {
    let named = variable("OCL_ICD_FILENAMES").unwrap_or_default();
    let named = named.split(':').filter(|name| !name.is_empty()).map(str::to_owned);
    let registered = match variable("OCL_ICD_VENDORS") {
        None => in_folder(&vendors_folder()),
        Some(folder) if Path::new(&folder).is_dir() => in_folder(folder.as_ref()),
        Some(file) if file.ends_with(".icd") => Vec::from_iter(
            library_in(&vendors_folder().join(&file)).or_else(|| library_in(file.as_ref())),
        ),
        Some(library) => vec![library],
    };
    let mut icds = Vec::new();
    for icd in named.chain(registered).map(Icd::Library) {
        if !icds.contains(&icd) && icds.len() < limit {
            icds.push(icd);
        }
    }
    if icds.is_empty() { vec![Icd::Unregistered] } else { icds }
}

fn in_folder(folder: &Path) -> Vec<String> {
    let files = list(folder).into_iter().filter(|name| name.ends_with(".icd"));
    files.filter_map(|name| library_in(&folder.join(name))).collect()
}

fn library_in(icd_file: &Path) -> Option<String> {
    let text = read(icd_file)?;
    let library = text.trim_start_matches('\u{feff}').split(['\n', '\0']).next()?.trim();
    (!library.is_empty()).then(|| library.to_owned())
}

/// A hint if NVIDIA's library is installed but not registered. Container runtimes mount the
/// library, but not its `.icd` file.
pub(crate) fn unregistered_nvidia_hint(icds: &[Icd]) -> Option<String> {
    if icds.iter().any(|icd| icd.to_string().contains("nvidia-opencl")) {
        return None;
    }
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).any(|folder| folder.join(NVIDIA_LIBRARY).exists());
    let in_cache = || {
        let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
        cache.split(|&byte| byte == 0).any(|name| name.ends_with(NVIDIA_LIBRARY.as_bytes()))
    };
    let folder = variable("OCL_ICD_VENDORS").map(PathBuf::from).filter(|folder| folder.is_dir());
    let file = folder.unwrap_or_else(vendors_folder).join("nvidia.icd");
    (on_path || in_cache()).then(|| {
        format!(
            "{NVIDIA_LIBRARY} is installed, but no .icd file names it: write that name into {}",
            file.display()
        )
    })
}
