//! OpenCL's platform, device and loader properties: what to ask, when to ask it, and how to read it.

mod decode;
mod names;
mod table;

use std::collections::BTreeMap;

use decode::Decoder;
pub(crate) use decode::{Decoded, text};
use gpuinv_model::{limits::TEXT_BYTES, text::truncate};
use opencl3::{
    device::{self as cl, Device},
    error_codes::ClError,
    platform::{Platform, platform as cl_platform},
};
use serde::{Deserialize, Serialize};
pub(crate) use table::{DEVICE, LOADER, PLATFORM};

/// The limit on a reported property's value. Extension lists are far longer than a node's other
/// texts.
const MAX_SHARED_VALUE_BYTES: usize = 8 * TEXT_BYTES;

pub(crate) struct Property {
    id: u32,
    pub name: &'static str,
    pub section: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    decoder: Decoder,
    requirement: Requirement,
    scope: Scope,
}

/// The version or extension that a platform or device needs before a property is queried.
#[derive(Clone, Copy)]
enum Requirement {
    Nothing,
    Since(u32, u32),
    Before(u32, u32),
    Extension(&'static str),
    Either(&'static Requirement, &'static Requirement),
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// The value is the same on devices of one model, and from run to run.
    Shared,
    /// The value differs between cards, or changes over time.
    Individual,
    /// Like `Shared`, except on CPU drivers, which report a live measurement.
    IndividualOnCpus,
    /// The value is queried from a built kernel, which needs a context.
    OfKernel,
}

/// The bytes that a driver gave for one property, or why it gave none.
pub(crate) type Answer = Result<Vec<u8>, String>;

/// Answers by symbolic name.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answers(BTreeMap<String, Answer>);

impl Answers {
    pub(crate) fn read_platform(platform: &Platform) -> Self {
        let ask = |id| platform.get_data(id).map_err(describe);
        let capabilities = Capabilities::read(
            ask(cl_platform::CL_PLATFORM_VERSION),
            ask(cl_platform::CL_PLATFORM_EXTENSIONS),
        );
        Self::read(PLATFORM, &capabilities, ask)
    }

    pub(crate) fn read_device(device: &Device) -> Self {
        let ask = |id| match id {
            // Where there is no LUID, NVIDIA reports success and writes nothing. These two getters
            // start from zeros, and `get_data` from whatever the heap held.
            cl::CL_DEVICE_LUID_KHR => device.luid_khr().map(Vec::from),
            cl::CL_DEVICE_NODE_MASK_KHR => {
                device.node_mask_khr().map(|mask| mask.to_ne_bytes().into())
            }
            _ => device.get_data(id),
        };
        let ask = |id| ask(id).map_err(describe);
        let capabilities =
            Capabilities::read(ask(cl::CL_DEVICE_VERSION), ask(cl::CL_DEVICE_EXTENSIONS));
        Self::read(DEVICE, &capabilities, ask)
    }

    pub(crate) fn read_loader(ask: impl Fn(u32) -> Answer) -> Self {
        Self::read(LOADER, &Capabilities::default(), ask)
    }

    fn read(table: &[Property], capabilities: &Capabilities, ask: impl Fn(u32) -> Answer) -> Self {
        let asked = table.iter().filter(|row| row.scope != Scope::OfKernel);
        let asked = asked.filter(|row| capabilities.meets(row.requirement));
        Self(asked.map(|row| (row.name.to_owned(), ask(row.id))).collect())
    }

    /// The names and ids of the properties that need a built kernel. Empty if there is no compiler.
    pub(crate) fn kernel_queries(&self) -> Vec<(&'static str, u32)> {
        let compiles = self.number("CL_DEVICE_COMPILER_AVAILABLE").is_some_and(|flag| flag != 0);
        let rows = DEVICE.iter().filter(|row| row.scope == Scope::OfKernel);
        let rows = rows.filter(|_| compiles);
        rows.map(|row| (row.name, row.id)).collect()
    }

    pub(crate) fn insert(&mut self, name: &str, answer: Answer) {
        self.0.insert(name.to_owned(), answer);
    }

    /// Each property of `table` that was asked, in the table's order.
    pub(crate) fn decoded(
        &self,
        table: &'static [Property],
    ) -> impl Iterator<Item = (&'static Property, Result<Decoded, String>)> {
        table.iter().filter_map(|row| {
            let answer = self.0.get(row.name)?.as_ref().map_err(String::clone);
            Some((row, answer.and_then(|bytes| row.decoder.decode(bytes))))
        })
    }

    fn number(&self, name: &str) -> Option<u64> {
        decode::unsigned(self.0.get(name)?.as_ref().ok()?)
    }

    pub(crate) fn raw(&self, table: &'static [Property], name: &str) -> Option<String> {
        Some(self.decoded(table).find(|(row, _)| row.name == name)?.1.ok()?.raw)
    }

    /// The properties that are the same on devices of one model, and from run to run.
    pub(super) fn shared(&self) -> BTreeMap<String, String> {
        let is_cpu =
            self.number("CL_DEVICE_TYPE").is_some_and(|bits| bits & cl::CL_DEVICE_TYPE_CPU != 0);
        let shared = self.decoded(DEVICE).filter(|(row, _)| {
            row.scope == Scope::Shared || row.scope == Scope::IndividualOnCpus && !is_cpu
        });
        let entry = |(row, decoded): (&Property, Result<Decoded, _>)| {
            let raw = decoded.ok()?.raw;
            Some((row.name.to_owned(), truncate(raw.trim(), MAX_SHARED_VALUE_BYTES).to_owned()))
        };
        shared.filter_map(entry).collect()
    }
}

pub(crate) fn describe(error: ClError) -> String {
    format!("{error}: error {}", error.0)
}

/// The OpenCL version and the extensions of a platform or device.
#[derive(Default)]
struct Capabilities {
    version: (u32, u32),
    extensions: String,
}

impl Capabilities {
    fn read(version: Answer, extensions: Answer) -> Self {
        let parse = |version: String| {
            let (major, minor) = version.split_whitespace().nth(1)?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        Self {
            version: parse(text(&version.unwrap_or_default())).unwrap_or((1, 0)),
            extensions: text(&extensions.unwrap_or_default()),
        }
    }

    fn meets(&self, requirement: Requirement) -> bool {
        match requirement {
            Requirement::Nothing => true,
            Requirement::Since(major, minor) => self.version >= (major, minor),
            Requirement::Before(major, minor) => self.version < (major, minor),
            Requirement::Extension(name) => {
                self.extensions.split_whitespace().any(|has| has == name)
            }
            Requirement::Either(one, other) => self.meets(*one) || self.meets(*other),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn asked(version: &str, extensions: &str) -> Answers {
        let capabilities = Capabilities::read(Ok(version.into()), Ok(extensions.into()));
        Answers::read(DEVICE, &capabilities, |_| Ok(vec![0; 4]))
    }

    #[test]
    fn no_name_is_in_the_tables_twice() {
        let rows = || PLATFORM.iter().chain(DEVICE).chain(LOADER);
        assert_eq!(rows().map(|row| row.name).collect::<BTreeSet<_>>().len(), rows().count());
    }

    #[test]
    fn a_device_is_asked_only_what_its_version_and_extensions_define() {
        let old = asked("OpenCL 1.2 CUDA", "cl_khr_fp64_x cl_nv_device_attribute_query").0;
        assert!(old.contains_key("CL_DEVICE_WARP_SIZE_NV"));
        assert!(old.contains_key("CL_DEVICE_QUEUE_PROPERTIES"));
        assert!(!old.contains_key("CL_DEVICE_SVM_CAPABILITIES"));
        assert!(!old.contains_key("CL_DEVICE_DOUBLE_FP_CONFIG"));

        let new = asked("OpenCL 3.0", "").0;
        assert!(new.contains_key("CL_DEVICE_SVM_CAPABILITIES"));
        assert!(!new.contains_key("CL_DEVICE_QUEUE_PROPERTIES"));
        assert!(!new.contains_key("CL_DEVICE_WARP_SIZE_NV"));
    }

    #[test]
    fn shared_properties_leave_out_the_card_and_are_bounded() {
        let mut answers = asked("OpenCL 3.0", "cl_khr_device_uuid cl_nv_device_attribute_query");
        answers.insert("CL_DEVICE_UUID_KHR", Ok(vec![7; 16]));
        answers.insert("CL_DEVICE_EXTENSIONS", Ok("é".repeat(MAX_SHARED_VALUE_BYTES).into()));
        let shared = answers.shared();
        assert_eq!(shared["CL_DEVICE_WARP_SIZE_NV"], "0");
        assert_eq!(shared["CL_DEVICE_EXTENSIONS"].len(), MAX_SHARED_VALUE_BYTES);
        let of_the_card =
            |name: &&String| ["UUID", "LUID", "_PCI_"].iter().any(|part| name.contains(part));
        assert_eq!(shared.keys().find(of_the_card), None);
    }
}
