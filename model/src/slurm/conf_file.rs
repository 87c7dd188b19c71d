//! The lines of one of Slurm's configuration files.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, ensure};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 8;

/// Each line with its place, as `FILE:NUMBER`. Included files stand where they are named.
pub(super) fn lines(path: &Path) -> anyhow::Result<Vec<(String, String)>> {
    lines_at_depth(path, 0)
}

fn lines_at_depth(path: &Path, depth: usize) -> anyhow::Result<Vec<(String, String)>> {
    let mut lines = Vec::new();
    let text = text_of(path).with_context(|| format!("cannot read {}", path.display()))?;
    for (number, text) in joined_lines(&text) {
        let place = format!("{}:{number}", path.display());
        match text.split_once(char::is_whitespace) {
            Some((word, included)) if word.eq_ignore_ascii_case("include") => {
                ensure!(depth < MAX_INCLUDE_DEPTH, "{place}: the files include each other");
                lines.extend(lines_at_depth(&path.with_file_name(included.trim()), depth + 1)?);
            }
            _ => lines.push((place, text)),
        }
    }
    Ok(lines)
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is too large for one of Slurm's files");
    ensure!(!bytes.contains(&0), "it is UTF-16 or not text at all; save it as UTF-8");
    // Slurm reads bytes, so a comment may be in any encoding.
    let text = String::from_utf8_lossy(&bytes);
    ensure!(
        !text.starts_with('\u{feff}'),
        "it starts with a byte order mark, which Slurm does not take; save it without one"
    );
    ensure!(
        !text.trim_end().replace("\r\n", "").contains('\r'),
        "its lines end in CR alone, which Slurm does not take; save it with LF"
    );
    Ok(text.into_owned())
}

/// Without comments and empty lines, and joined where one ends in a backslash.
pub(super) fn joined_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines = Vec::<(usize, String)>::new();
    let mut continues = false;
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim_ascii_end();
        let start = line.strip_suffix('\\');
        match lines.last_mut().filter(|_| continues) {
            Some((_, earlier)) => earlier.push_str(start.unwrap_or(line)),
            None => lines.push((number, start.unwrap_or(line).trim_ascii_start().to_owned())),
        }
        continues = start.is_some();
    }
    lines.retain(|(_, line)| !line.trim_ascii().is_empty());
    lines
}
