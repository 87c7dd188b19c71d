//! What a program asks of the machine that it runs on.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A fleet needs a connection for each node, and the usual soft limit is 1024.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // If this fails, the old soft limit may still be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// The node's name unless `--name` gives one: the host name without its domain, as Slurm has it.
pub fn hostname() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    name.split('.').next().unwrap_or_default().to_owned()
}
