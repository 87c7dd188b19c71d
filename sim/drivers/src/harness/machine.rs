//! A fake machine in a temporary folder.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::skip;
use crate::{
    scenario,
    traces::{self, Note},
};

const NVML: &str = "libnvidia-ml.so.1";
const OPENCL: &str = "libOpenCL.so.1";

/// A sysroot, a scenario and a folder of libraries. All of it may be changed while an agent runs.
///
/// It starts with no devices, and with neither NVML nor OpenCL, whatever the real machine has.
pub struct Machine {
    folder: TempDir,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    pub fn new() -> Self {
        let machine = Self { folder: TempDir::new().unwrap() };
        for folder in ["lib", "vendors", "root/sys/bus/pci/devices"] {
            fs::create_dir_all(machine.path(folder)).unwrap();
        }
        fs::write(machine.path(scenario::FILE), "{}").unwrap();
        for trace in [traces::JOURNAL, traces::DEVICE] {
            fs::write(machine.path(trace), "").unwrap();
        }
        // The dynamic linker gives up at an empty file, and so never finds the real library.
        for library in [NVML, OPENCL] {
            fs::write(machine.path("lib").join(library), "").unwrap();
        }
        // Some tests run the agent as another user.
        fs::set_permissions(machine.path(""), Permissions::from_mode(0o755)).unwrap();
        machine.write("dev/kmsg", "");
        machine.write("proc/sys/kernel/osrelease", "6.8.0-test");
        machine.write("proc/sys/kernel/random/boot_id", "5d0c7a4e-93b1-4f62-8a07-c1e2f3a4b5c6");
        machine
    }

    /// A path in the machine's folder, which a test may also use for its own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn sysroot(&self) -> PathBuf {
        self.path("root")
    }

    /// A command that sees this machine and none of the user's own gpuinv settings.
    /// `--sysroot` is given through its environment variable.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let ours = ["GPUINV_", "OCL_ICD_", "OPENCL_"];
        for (name, _) in env::vars_os() {
            if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command
            .env("GPUINV_SYSROOT", self.sysroot())
            .env("LD_LIBRARY_PATH", self.path("lib"))
            .env("OCL_ICD_VENDORS", self.path("vendors"))
            .env("POCL_CACHE_DIR", self.path("pocl-cache"))
            .env(scenario::FOLDER_VARIABLE, self.folder.path());
        command
    }

    /// Writes a file under the sysroot, whole or not at all.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (path, unfinished) = (self.sysroot().join(path), self.path("unfinished"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&unfinished, content).unwrap();
        fs::rename(unfinished, path).unwrap();
    }

    /// Adds records to the kernel log, one for each line of `text`.
    pub fn log(&self, text: &str) {
        let path = self.sysroot().join("dev/kmsg");
        let logged = fs::read_to_string(&path).unwrap().lines().count();
        // The agent reads a time in the future as the current time.
        let record = |(sequence, line)| format!("4,{sequence},{},-;{line}\n", i64::MAX);
        let records: String = (logged..).zip(text.lines()).map(record).collect();
        File::options().append(true).open(path).unwrap().write_all(records.as_bytes()).unwrap();
    }

    /// The scenario's value at a JSON pointer, or null.
    pub fn get(&self, pointer: &str) -> Value {
        scenario::at(&scenario::read(self.folder.path()).unwrap(), pointer).clone()
    }

    /// Changes the scenario, as in `set("/nvml/gpus/0/temp", 70)`.
    pub fn set(&self, pointer: &str, value: impl Into<Value>) {
        scenario::change(self.folder.path(), pointer, |old| *old = value.into()).unwrap();
    }

    pub fn unset(&self, pointer: &str) {
        self.set(pointer, Value::Null);
    }

    /// Adds to a list in the scenario, as in `push("/nvml/gpus/0/xids", 79)`.
    pub fn push(&self, pointer: &str, value: impl Into<Value>) {
        let add =
            |list: &mut Value| *list = [scenario::items(list), &[value.into()]].concat().into();
        scenario::change(self.folder.path(), pointer, add).unwrap();
    }

    /// Installs the stand-in for NVML, at first with no GPUs.
    pub fn install_nvml(&self) {
        if self.get("/nvml").is_null() {
            self.set(
                "/nvml",
                json!({"driver_version": "580.65.06", "cuda_version": 13000, "gpus": []}),
            );
            self.install_library(NVML);
        }
    }

    /// Makes NVML an older one, which lacks these functions.
    pub fn remove_nvml_functions(&self, names: &[&str]) {
        let mut library = fs::read(stand_in()).unwrap();
        let text: String = library.iter().map(|&byte| char::from(byte & 0x7f)).collect();
        for name in names {
            library[text.find(&format!("\0{name}\0")).unwrap() + 1] = b'_';
        }
        let path = self.path("lib").join(NVML);
        fs::remove_file(&path).unwrap();
        fs::write(path, library).unwrap();
    }

    /// Installs the stand-in for OpenCL's loader, with no drivers.
    pub fn install_opencl_loader(&self) {
        self.install_library(OPENCL);
    }

    /// Installs and registers an OpenCL driver with one platform, which is `/opencl/LIBRARY/platforms/0`.
    pub fn install_opencl_driver(&self, library: &str, platform: &str, devices: Value) {
        let platform = json!({"name": platform, "version": "OpenCL 3.0", "devices": devices});
        self.set(&format!("/opencl/{library}"), json!({"platforms": [platform]}));
        self.install_opencl_loader();
        self.install_library(library);
        fs::write(self.path("vendors").join(format!("{library}.icd")), library).unwrap();
    }

    /// Uses the real OpenCL loader with PoCL alone. If that is not installed, it has called [`skip`].
    #[must_use]
    pub fn install_pocl(&self) -> bool {
        let copied = fs::copy("/etc/OpenCL/vendors/pocl.icd", self.path("vendors/pocl.icd"));
        match copied {
            Ok(_) => fs::remove_file(self.path("lib").join(OPENCL)).unwrap(),
            Err(_) => skip("PoCL"),
        }
        copied.is_ok()
    }

    /// Puts the stand-in on the library path under this name.
    fn install_library(&self, name: &str) {
        let unfinished = self.path("unfinished");
        symlink(stand_in(), &unfinished).unwrap();
        fs::rename(unfinished, self.path("lib").join(name)).unwrap();
    }

    /// Whether any process holds a GPU's device file.
    pub fn device_is_open(&self) -> bool {
        traces::device_is_open(self.folder.path())
    }

    /// What the stand-ins have done so far, in order.
    pub fn journal(&self) -> Vec<Note> {
        traces::notes(self.folder.path())
    }
}

/// The path of the stand-in library. Cargo builds it beside the tests of each crate that has this
/// one as a dev-dependency.
fn stand_in() -> PathBuf {
    let path = env::current_exe().unwrap().with_file_name("libgpuinv_drivers.so");
    assert!(path.exists(), "{} was not built", path.display());
    path
}
