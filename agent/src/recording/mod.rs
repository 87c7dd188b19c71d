//! A machine's observations in a file, so that it can be replayed anywhere.

mod anonymize;
mod pseudonyms;

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

pub(crate) use anonymize::anonymize;
use anyhow::{Context, anyhow, bail, ensure};
use gpuinv_program::replace_file;
use serde::{Deserialize, Serialize};

use crate::observations::Observations;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
struct Header {
    gpuinv_recording: u32,
}

#[derive(Serialize)]
struct Recording<'a> {
    gpuinv_recording: u32,
    #[serde(flatten)]
    observations: &'a Observations,
}

pub(crate) fn to_json(observations: &Observations) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&Recording { gpuinv_recording: FORMAT, observations })
        .map(|json| json + "\n")
}

pub(crate) fn from_json(json: &str) -> anyhow::Result<Observations> {
    const REMEDY: &str = "it is not a whole recording; make one with `gpuinv-agent record`";
    let json = json.trim_start_matches('\u{feff}');
    let Header { gpuinv_recording: format } = serde_json::from_str(json).context(REMEDY)?;
    if format > FORMAT {
        bail!("a newer gpuinv made it (format {format}); upgrade this one");
    }
    let mut seen: Observations = serde_json::from_str(json).context(REMEDY)?;
    // Recordings from 0.1.0 have no `kmsg_denied`. They have this fixed text instead.
    let reason = seen.kmsg.reason.as_deref().unwrap_or_default();
    seen.kmsg_denied |= reason.ends_with("; give the agent CAP_SYSLOG");
    Ok(seen)
}

/// Saves a recording. A regular file is replaced atomically; a pipe or a device is written to.
pub(crate) fn save(path: &Path, observations: &Observations) -> anyhow::Result<()> {
    let json = to_json(observations)?;
    let saved = match fs::metadata(path) {
        Ok(found) if !found.is_file() => fs::write(path, json),
        Ok(_) => path.canonicalize().and_then(|file| replace_file(&file, json, None)),
        Err(_) => replace_file(path, json, None),
    };
    saved.map_err(|error| anyhow!("cannot write {}: {error}; name another file", path.display()))
}

pub(crate) fn load(path: &Path) -> anyhow::Result<Observations> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "a recording has at most {} MiB", MAX_BYTES >> 20);
        from_json(&String::from_utf8(bytes).context("it is not UTF-8; save it as UTF-8")?)
    };
    read().with_context(|| format!("cannot replay {}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denied_kernel_log_is_read_from_old_and_new_recordings() {
        let is_denied = |reason: &str| {
            let old = json!({ "gpuinv_recording": 1, "kmsg": { "reason": reason } });
            from_json(&old.to_string()).unwrap().kmsg_denied
        };
        assert!(is_denied("cannot read /dev/kmsg: Permission denied; give the agent CAP_SYSLOG"));
        assert!(!is_denied("cannot read /dev/kmsg: No such file or directory"));

        let new = Observations { kmsg_denied: true, ..Observations::default() };
        assert_eq!(from_json(&to_json(&new).unwrap()).unwrap(), new);
    }
}
