//! Tests that need something from outside the project.

use std::{
    env,
    io::{self, Write},
    thread,
};

/// Says that the test is skipped for want of `missing`, or fails it under `CI=true`.
#[track_caller]
pub fn skip(missing: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{missing} is missing, and CI must have it");
    let test = thread::current().name().unwrap_or("a test").to_owned();
    // Unlike `eprintln!`, this gets past the test runner's capture.
    io::stderr().write_all(format!("skipped {test}: {missing} is missing\n").as_bytes()).unwrap();
}

/// Whether the program is on `PATH`. If not, it has called [`skip`].
#[track_caller]
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(name).is_file());
    if !found {
        skip(name);
    }
    found
}
