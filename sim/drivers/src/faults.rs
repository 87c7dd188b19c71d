//! Failing, hanging and crashing as the scenario asks.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::{scenario, traces};

const SIGSEGV: c_int = 11;
const SIGTERM: c_int = 15;

static GOT_SIGTERM: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn signal(number: c_int, handler: Option<extern "C" fn(c_int)>) -> usize;
    safe fn raise(number: c_int) -> c_int;
}

/// Injects the fault that the object at `pointer` has for `function`. `Err` is the code to return.
pub(crate) fn inject_fault(pointer: &str, function: &str) -> Result<(), i64> {
    let fault = || {
        let scenario = scenario::current();
        let faults = &scenario::at(&scenario, pointer)["faults"];
        Some(&faults[function]).filter(|own| !own.is_null()).unwrap_or(&faults["*"]).clone()
    };
    let asked = fault();
    match asked.as_str() {
        Some("crash") => crash(),
        Some("hang") => hang(|| fault() == asked),
        Some("hang_ignoring_sigterm") => {
            // SAFETY: the handler only stores to an atomic.
            unsafe { signal(SIGTERM, Some(remember_sigterm)) };
            hang(|| fault() == asked);
        }
        _ => {}
    }
    Value::as_i64(&asked).filter(|&code| code != 0).map_or(Ok(()), Err)
}

pub(crate) fn crash() {
    // SAFETY: this restores the default action. Rust's own handler would ignore a raised signal.
    unsafe { signal(SIGSEGV, None) };
    raise(SIGSEGV);
}

extern "C" fn remember_sigterm(_: c_int) {
    GOT_SIGTERM.store(true, Ordering::Relaxed);
}

fn hang(still_asked: impl Fn() -> bool) {
    traces::note("hang");
    while still_asked() {
        thread::sleep(Duration::from_millis(20));
        if GOT_SIGTERM.swap(false, Ordering::Relaxed) {
            traces::note("sigterm");
        }
    }
}
