//! Pseudonyms that have the same format as the real values.
//!
//! They are random, so the real value cannot be recovered, and two anonymized machines do not share
//! a card. Equal values get equal pseudonyms. Placeholders are not changed.

use std::collections::BTreeMap;

use crate::correlate::clean;

#[derive(Default)]
pub(super) struct Pseudonyms(BTreeMap<String, u128>);

impl Pseudonyms {
    fn number(&mut self, real: impl ToString) -> u128 {
        *self.0.entry(real.to_string()).or_insert_with(|| fastrand::u128(..))
    }

    /// A pseudonym such as `user-3fa9c2`.
    pub(super) fn name(&mut self, kind: &str, real: &str) -> String {
        format!("{kind}-{:06x}", self.number(format!("{kind} {real}")) % (1 << 24))
    }

    pub(super) fn job_id(&mut self, real: &str) -> u32 {
        self.number(format!("job {real}")) as u32
    }

    pub(super) fn uuid_bytes(&mut self, real: [u8; 16]) -> [u8; 16] {
        let id = clean::identifier(Some(clean::uuid(real)));
        id.map_or(real, |id| self.number(id).to_be_bytes())
    }

    /// Gives the same pseudonym as [`Pseudonyms::uuid_bytes`], and keeps NVML's prefix.
    pub(super) fn uuid(&mut self, real: &str) -> String {
        let prefix = ["GPU-", "MIG-"].into_iter().find(|prefix| real.starts_with(prefix));
        let prefix = prefix.unwrap_or_default();
        self.identifier(real, |this, id| {
            let number = this.number(id.trim_start_matches(prefix));
            prefix.to_owned() + &clean::uuid(number.to_be_bytes())
        })
    }

    pub(super) fn serial(&mut self, real: &str) -> String {
        self.identifier(real, |this, id| match this.number(id) {
            number if clean::is_pcie_serial(id) => {
                (number as u64).to_be_bytes().map(|byte| format!("{byte:02x}")).join("-")
            }
            number => format!("{:013}", number % 10_u128.pow(13)),
        })
    }

    pub(super) fn machine_id(&mut self, real: &str) -> String {
        self.identifier(real, |this, id| format!("{:032x}", this.number(id)))
    }

    /// AMD's unique id, as KFD gives it.
    pub(super) fn amd_id(&mut self, real: u64) -> u64 {
        if matches!(real, 0 | u64::MAX) { real } else { self.number(real) as u64 }
    }

    /// AMD's unique id, as its sysfs file gives it. Text that is not a valid id is dropped.
    pub(super) fn amd_id_text(&mut self, real: &str) -> String {
        u64::from_str_radix(real, 16)
            .map(|id| format!("{:016x}", self.amd_id(id)))
            .unwrap_or_default()
    }

    fn identifier(&mut self, real: &str, make: impl FnOnce(&mut Self, &str) -> String) -> String {
        clean::identifier(Some(real)).map_or_else(|| real.to_owned(), |id| make(self, &id))
    }
}
