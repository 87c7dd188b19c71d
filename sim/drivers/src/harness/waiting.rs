//! Waiting on a condition.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until there is a value. `what` completes "waited in vain for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
