//! Stand-ins for NVML and OpenCL, and a fake machine to run them on. For tests only.
//!
//! Built as a shared library, this crate is what an agent loads as `libnvidia-ml.so.1` and
//! `libOpenCL.so.1`. Linked into a test, it is the [`Machine`] that sets this up.
//!
//! Every answer comes from a scenario, a JSON file that is read again at each call:
//!
//! ```json
//! {
//!   "nvml": {
//!     "driver_version": "580.65.06",
//!     "faults": { "nvmlInit_v2": 18 },
//!     "gpus": [{ "bus_id": "00000000:3B:00.0", "temp": 41, "faults": { "*": "hang" } }]
//!   },
//!   "opencl": {
//!     "libvendor.so": { "platforms": [{ "name": "Vendor", "devices": [{ "type": 4 }] }] }
//!   }
//! }
//! ```
//!
//! A value that is left out is "not supported". `faults` may stand on a driver, a platform or a device.
//! It maps a function's name, or `*` for all, to an error code, `"crash"`, `"hang"` or
//! `"hang_ignoring_sigterm"`. A hang lasts until the scenario no longer asks for it.

mod faults;
mod harness;
mod nvml;
mod opencl;
mod out;
mod scenario;
mod traces;

pub use harness::{
    Machine, PciDevice, WallClock, has_program, nvidia_uuid, skip, wait_for, wait_until,
};
pub use traces::Note;
