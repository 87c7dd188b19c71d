//! A GPU or MIG device in the scenario, and its handle.

use std::sync::Arc;

use serde_json::Value;

use super::{Done, INVALID_ARGUMENT, NOT_SUPPORTED, inject_fault, number};
use crate::scenario;

/// A handle's low bits hold the GPU's index plus 1. The bits above hold a MIG device's index plus
/// 1.
const INDEX_BITS: usize = 16;

pub(super) struct Gpu {
    pub handle: usize,
    pointer: String,
    scenario: Arc<Value>,
}

impl Gpu {
    pub(super) fn index_to_handle(index: usize) -> usize {
        index + 1
    }

    /// Injects any fault for `function`, and returns the GPU that `handle` refers to.
    pub(super) fn enter_call(handle: usize, function: &str) -> Result<Self, u32> {
        let mut pointer = format!("/nvml/gpus/{}", index(handle));
        inject_fault(&pointer, function)?;
        if let Some(mig) = (handle >> INDEX_BITS).checked_sub(1) {
            pointer += &format!("/mig_devices/{mig}");
        }
        let scenario = scenario::current();
        scenario.pointer(&pointer).ok_or(INVALID_ARGUMENT)?;
        Ok(Self { handle, pointer, scenario })
    }

    pub(super) fn index(&self) -> usize {
        index(self.handle)
    }

    pub(super) fn mig_handle(&self, index: usize) -> usize {
        (index + 1) << INDEX_BITS | self.handle
    }

    /// Returns a value, or null if the GPU lacks it. A key may be a path, such as
    /// `nvlinks/3/active`.
    pub(super) fn value(&self, key: &str) -> &Value {
        scenario::at(&self.scenario, &format!("{}/{key}", self.pointer))
    }

    pub(super) fn number(&self, key: &str) -> Result<u64, u32> {
        number(self.value(key))
    }

    /// Changes a value. Fails with "not supported" if the GPU lacks it.
    pub(super) fn set(&self, key: &str, value: impl Into<Value>) -> Done {
        if self.value(key).is_null() {
            return Err(NOT_SUPPORTED);
        }
        let pointer = format!("{}/{key}", self.pointer);
        scenario::change(&scenario::folder(), &pointer, |old| *old = value.into())
            .map_err(|_| super::sys::nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM)
    }
}

fn index(handle: usize) -> usize {
    (handle % (1 << INDEX_BITS)).wrapping_sub(1)
}
