//! What an administrator's command has changed.

use gpuinv_model::{answers, hostlist, text::counted};
use gpuinv_proto::v1::Changed;
use gpuinv_terminal::{Output, print_line};

/// More GPUs than this are only counted.
const MAX_NAMED: usize = 8;

/// As [`print_changed`] for people, and else as one record.
pub(crate) fn output_changed(
    output: Output,
    done: &str,
    changed: Option<Changed>,
) -> anyhow::Result<()> {
    match output.for_people() {
        true => print_changed(done, changed),
        false => output.record("", answers::changed(&changed.unwrap_or_default())),
    }
}

/// `done` begins the sentence, as in "Cordoned".
pub(crate) fn print_changed(done: &str, changed: Option<Changed>) -> anyhow::Result<()> {
    let Changed { nodes, gpus, .. } = changed.unwrap_or_default();
    let mut named = if gpus.len() > MAX_NAMED { vec![counted(gpus.len(), "GPU")] } else { gpus };
    if !nodes.is_empty() {
        named.insert(0, hostlist::compress(nodes.iter().map(String::as_str)));
    }
    if named.is_empty() {
        return Ok(print_line("Nothing had to change.")?);
    }
    Ok(print_line(&format!("{done} {}.", named.join(", ")))?)
}
