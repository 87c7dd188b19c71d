//! Starting NVML, and opening its GPUs.

use serde_json::Value;

use super::{Done, NOT_FOUND, gpu::Gpu, number, put_text, sys};
use crate::{
    out::Out,
    scenario::{self, items},
    traces,
};

fn value(key: &str) -> Value {
    scenario::current()["nvml"][key].clone()
}

system_function!(nvmlInit_v2() {
    traces::note("nvml init");
    traces::open_device();
    Ok(())
});

system_function!(nvmlSystemGetDriverVersion(text: Out<u8>, room: u32) {
    put_text(&value("driver_version"), &text, room)
});

system_function!(nvmlSystemGetCudaDriverVersion_v2(version: Out<u32>) {
    number(&value("cuda_version")).map(|number| version.put(number as u32))
});

system_function!(nvmlDeviceGetCount_v2(count: Out<u32>) {
    count.put(items(&value("gpus")).len() as u32);
    Ok(())
});

system_function!(nvmlDeviceGetHandleByIndex_v2(index: u32, handle: Out<usize>) {
    open(index as usize, "nvmlDeviceGetHandleByIndex_v2", &handle)
});

system_function!(nvmlDeviceGetHandleByPciBusId_v2(bus_id: Out<u8>, handle: Out<usize>) {
    // The domain has four digits or eight.
    let plain = |bus_id: &str| bus_id.trim_start_matches('0').to_lowercase();
    let wanted = Some(plain(&text(&bus_id)));
    let is_wanted = |gpu: &Value| gpu["bus_id"].as_str().map(plain) == wanted;
    let index = items(&value("gpus")).iter().position(is_wanted).ok_or(NOT_FOUND)?;
    open(index, "nvmlDeviceGetHandleByPciBusId_v2", &handle)
});

gpu_function!(nvmlDeviceGetIndex(gpu, index: Out<u32>) {
    index.put(gpu.index() as u32);
    Ok(())
});

fn text(argument: &Out<u8>) -> String {
    let bytes =
        (0..sys::NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE as usize).map_while(|at| argument.get(at));
    bytes.take_while(|&byte| byte != 0).map(char::from).collect()
}

fn open(index: usize, function: &str, handle: &Out<usize>) -> Done {
    let gpu = Gpu::enter_call(Gpu::index_to_handle(index), function)?;
    traces::note(&format!("nvml open {}", gpu.value("bus_id").as_str().unwrap_or_default()));
    handle.put(gpu.handle);
    Ok(())
}
