//! Xid events: each code that is added to a GPU's `xids` after a set was registered for it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{INVALID_ARGUMENT, gpu::Gpu, sys};
use crate::{out::Out, scenario::items};

/// For each event set, its GPUs' handles and the number of their Xids already delivered. A set's
/// handle is its index plus 1.
static SETS: Mutex<Vec<Vec<(usize, usize)>>> = Mutex::new(Vec::new());

fn sets() -> MutexGuard<'static, Vec<Vec<(usize, usize)>>> {
    SETS.lock().unwrap_or_else(PoisonError::into_inner)
}

system_function!(nvmlEventSetCreate(set: Out<usize>) {
    let mut sets = sets();
    sets.push(Vec::new());
    set.put(sets.len());
    Ok(())
});

system_function!(nvmlEventSetFree(set: usize) {
    sets().get_mut(set.wrapping_sub(1)).map(Vec::clear).ok_or(INVALID_ARGUMENT)
});

gpu_function!(nvmlDeviceRegisterEvents(gpu, _types: u64, set: usize) {
    let past = items(gpu.value("xids")).len();
    sets().get_mut(set.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?.push((gpu.handle, past));
    Ok(())
});

system_function!(nvmlEventSetWait_v2(set: usize, event: Out<sys::nvmlEventData_t>, _timeout_ms: u32) {
    for (handle, past) in sets().get_mut(set.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)? {
        let gpu = Gpu::enter_call(*handle, "nvmlEventSetWait_v2")?;
        let Ok(code) = gpu.number(&format!("xids/{past}")) else { continue };
        *past += 1;
        event.put(sys::nvmlEventData_t {
            device: *handle as _,
            eventType: sys::nvmlEventTypeXidCriticalError.into(),
            eventData: code,
            gpuInstanceId: u32::MAX,
            computeInstanceId: u32::MAX,
        });
        return Ok(());
    }
    Err(sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT)
});
