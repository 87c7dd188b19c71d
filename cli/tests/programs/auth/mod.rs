//! TLS, tokens, and who may speak for a node.

mod arguments;
mod joining;
mod routes;
mod tokens;

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Output};

use crate::support::Site;

fn run_as(site: &Site, token: &str, arguments: &[&str]) -> Output {
    site.command("gpuinv").env("GPUINV_TOKEN", token).args(arguments).output().unwrap()
}

#[track_caller]
fn assert_secret(path: impl AsRef<Path>) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
}
