//! Reads a gres.conf.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};

use super::conf_file;
use crate::{
    hostlist,
    limits::GPUS_PER_NODE,
    ranges,
    text::{did_you_mean, truncate},
};

const KEYS: [&str; 13] = [
    "AutoDetect",
    "Cores",
    "Count",
    "CPUs",
    "File",
    "Files",
    "Flags",
    "Link",
    "Links",
    "MultipleFiles",
    "Name",
    "NodeName",
    "Type",
];

/// A line about GPUs, or one that only sets AutoDetect.
#[derive(Debug, Default, PartialEq)]
pub struct Line {
    /// As `FILE:NUMBER`.
    pub place: String,
    /// Absent means every node.
    pub nodes: Option<Vec<String>>,
    /// In lower case, as in `nvml` or `off`.
    pub auto_detect: Option<String>,
    pub is_gpu: bool,
    pub kind: Option<String>,
    /// The files of each device that it names.
    pub devices: Vec<Vec<String>>,
    pub count: Option<usize>,
    pub cores: Option<BTreeSet<u32>>,
    pub links: Option<Vec<i64>>,
    pub flags: Vec<String>,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Line>> {
    let parse_line =
        |(place, text): (String, String)| parse(&text, &place).context(place).transpose();
    conf_file::lines(path)?.into_iter().filter_map(parse_line).collect()
}

/// How Slurm finds a node's GPUs, as in `nvml`. `None` if only by the lines, which are that node's.
pub fn auto_detection<'a>(lines: &[&'a Line]) -> Option<&'a str> {
    // A node's own setting overrides the global one.
    let settings =
        lines.iter().filter_map(|it| Some((it.nodes.is_some(), it.auto_detect.as_deref()?)));
    settings.max_by_key(|&(is_own, _)| is_own).map(|(_, way)| way).filter(|&way| way != "off")
}

/// Slurm allows spaces around `=`, and quotes around a value.
fn settings(mut rest: &str) -> anyhow::Result<BTreeMap<&'static str, &str>> {
    let mut settings = BTreeMap::new();
    while !rest.is_empty() {
        let (typed, after) = rest
            .split_once('=')
            .with_context(|| format!("'{}' is not KEY=VALUE", truncate(rest, 40)))?;
        let (typed, after) = (truncate(typed.trim_ascii(), 40), after.trim_ascii_start());
        let key = KEYS.into_iter().find(|key| key.eq_ignore_ascii_case(typed));
        let key = key.with_context(|| {
            format!(
                "gres.conf has no key '{}'{}",
                typed.escape_default(),
                did_you_mean(typed, KEYS)
            )
        })?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').context("a quote is not closed")?,
            None => after.split_once([' ', '\t']).unwrap_or((after, "")),
        };
        ensure!(!value.is_empty(), "{key} has no value");
        ensure!(value.is_ascii(), "{key} has characters beyond ASCII: {}", value.escape_default());
        ensure!(!value.contains('='), "{key} has no value before '{}'", truncate(value, 40));
        ensure!(settings.insert(key, value).is_none(), "{key} is given twice");
        rest = after.trim_ascii();
    }
    Ok(settings)
}

/// `None` for a line about another resource, such as shards.
fn parse(text: &str, place: &str) -> anyhow::Result<Option<Line>> {
    let settings = settings(text)?;
    let get = |key| settings.get(key).copied();
    match (get("Name"), get("AutoDetect")) {
        (None, None) => bail!("it has no Name"),
        (Some(name), _) if !name.eq_ignore_ascii_case("gpu") => return Ok(None),
        _ => {}
    }
    let expand = |list| hostlist::expand(list).map_err(|cause| anyhow!("in '{list}', {cause}"));
    let devices: Vec<_> = match (get("File").or(get("Files")), get("MultipleFiles")) {
        (Some(_), Some(_)) => bail!("it has both File and MultipleFiles"),
        (Some(files), None) => expand(files)?.into_iter().map(|file| vec![file]).collect(),
        (None, Some(files)) => vec![expand(files)?],
        (None, None) => Vec::new(),
    };
    ensure!(devices.len() <= GPUS_PER_NODE, "File names more than {GPUS_PER_NODE} devices");
    let count = |text: &str| text.parse().with_context(|| format!("Count={text} is not a number"));
    let cores = |text: &str| {
        ranges::parse(text.trim_matches(['[', ']']))
            .with_context(|| format!("Cores={text} is not a list such as 0-15,32-47"))
    };
    let links = |text: &str| {
        let numbers: Option<_> = text.split(',').map(|number| number.parse().ok()).collect();
        numbers.with_context(|| format!("Links={text} is not a list such as -1,12,0,0"))
    };
    Ok(Some(Line {
        place: place.to_owned(),
        nodes: get("NodeName").map(expand).transpose()?,
        auto_detect: get("AutoDetect").map(str::to_ascii_lowercase),
        is_gpu: get("Name").is_some(),
        kind: get("Type").map(str::to_owned),
        devices,
        count: get("Count").map(count).transpose()?,
        cores: get("Cores").or(get("CPUs")).map(cores).transpose()?,
        links: get("Link").or(get("Links")).map(links).transpose()?,
        flags: get("Flags").iter().flat_map(|flags| flags.split(',')).map(Into::into).collect(),
    }))
}

#[cfg(test)]
mod tests {
    use super::{conf_file::joined_lines, *};

    #[test]
    fn spelling_that_slurm_allows_changes_nothing() {
        let plain = parse("NodeName=n[1-2] Name=gpu File=/dev/nvidia[0-1] Cores=0-3", "").unwrap();
        let typed = "# ours\r\n\r\n  nodename = n1,n2\tNAME=gpu \\\r\n \
                     File=\"/dev/nvidia0,/dev/nvidia1\" CPUs=[0,1-3] # two\r\n";
        let [(3, line)] = &joined_lines(typed)[..] else { panic!("{:?}", joined_lines(typed)) };
        assert_eq!(parse(line, "").unwrap(), plain);
        assert_eq!(plain.unwrap().devices, [["/dev/nvidia0"], ["/dev/nvidia1"]]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (line, cause) in [
            ("Name=gpu Tpye=a100", "did you mean 'Type'?"),
            ("Name=gpu a100", "'a100' is not KEY=VALUE"),
            ("Name=gpu Type= File=/dev/nvidia0", "Type has no value"),
            ("Name=gpu\u{a0}Type=a100", r"beyond ASCII: gpu\u{a0}"),
            ("Name=gpu File=/dev/nvidia[0-3", "has no ']'"),
            ("Name=gpu File=/dev/nvidia[0-9999]", "more than 256"),
            ("Name=gpu Cores=9-1", "Cores=9-1 is not a list"),
            ("Name=gpu File=a MultipleFiles=b,c", "both"),
            ("NodeName=n1 Type=a100", "no Name"),
        ] {
            let error = parse(line, "").unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
