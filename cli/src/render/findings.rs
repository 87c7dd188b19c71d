//! Findings for people and for Nagios.

use std::collections::BTreeSet;

use gpuinv_model::{hostlist, text::counted, time};
use gpuinv_proto::v1::{Finding, Health, Muting};
use gpuinv_terminal::escape;

/// Of like findings, so many have their evidence shown.
const MOST_EXAMPLES: usize = 3;

/// Like findings together, in the order of the first of each.
fn alike(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let key = |finding: &Finding| {
        (finding.muting, finding.severity, finding.rule.clone(), finding.summary.clone())
    };
    let mut places = std::collections::HashMap::new();
    let mut groups: Vec<Vec<_>> = Vec::new();
    for finding in findings {
        let at = *places.entry(key(finding)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(finding);
    }
    groups
}

fn place(finding: &Finding) -> String {
    finding.pci.as_ref().map_or(finding.node.clone(), |pci| format!("{}/{pci}", finding.node))
}

/// `gpu[01-04]: a GPU is gone (6 times)`
fn headline(group: &[&Finding]) -> String {
    let nodes: BTreeSet<_> = group.iter().map(|finding| finding.node.as_str()).collect();
    let times =
        if group.len() > nodes.len() { format!(" ({} times)", group.len()) } else { String::new() };
    let place = if let [one] = group { place(one) } else { hostlist::compress(nodes) };
    escape(&format!("{place}: {}{times}", group[0].summary)).into_owned()
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let describe = |group: Vec<&Finding>| {
        let first = group[0];
        let since_ms = group.iter().map(|finding| finding.since_ms).min().unwrap_or(first.since_ms);
        let age = time::rounded(time::now_ms().saturating_sub(since_ms));
        let muted = Some(first.muting())
            .filter(|&muting| muting != Muting::Unspecified)
            .map(|muting| format!(", {}", muting.name()));
        // The headline of several findings names their nodes, but not which GPUs.
        let said_once = group.len() == 1
            || group.iter().all(|other| other.pci.is_none() && other.evidence == first.evidence);
        let mut evidence = match said_once {
            true => vec![first.evidence.clone()],
            false => group
                .iter()
                .map(|finding| format!("{}: {}", place(finding), finding.evidence))
                .collect(),
        };
        if evidence.len() > MOST_EXAMPLES + 1 {
            let others = evidence.drain(MOST_EXAMPLES..).count();
            evidence.push(format!(
                "and {others} more, which `gpuinv health --rule {} -o csv` lists",
                first.rule
            ));
        }
        let since = format!(
            "{}, since {} ({age}){}",
            first.rule,
            time::local(since_ms, false),
            muted.unwrap_or_default()
        );
        let lines = evidence
            .into_iter()
            .filter(|line| !line.is_empty())
            .chain([since, first.action.clone()]);
        let lines: String = lines.map(|line| format!("          {}\n", escape(&line))).collect();
        format!("{:8}  {}\n{lines}", first.severity().name().to_uppercase(), headline(&group))
    };
    alike(findings).into_iter().map(describe).collect::<Vec<_>>().join("\n")
}

/// A status line with performance data, a line for each kind of finding, and the exit status.
pub(crate) fn nagios(findings: &[Finding]) -> (String, u8) {
    let count = |severity| findings.iter().filter(|finding| finding.severity() == severity).count();
    let (critical, warnings) = (count(Health::Critical), count(Health::Warning));
    // Nagios takes all that follows a bar for performance data.
    let lines: Vec<_> =
        alike(findings).iter().map(|group| headline(group).replace('|', "/")).collect();
    let (word, status) = if critical > 0 {
        ("CRITICAL", 2)
    } else if warnings > 0 {
        ("WARNING", 1)
    } else {
        ("OK", 0)
    };
    let summary = match lines.first() {
        Some(worst) => format!("{critical} critical, {}; {worst}", counted(warnings, "warning")),
        None => "no findings".to_owned(),
    };
    let others: String = lines.iter().skip(1).map(|line| format!("{line}\n")).collect();
    (
        format!("GPUINV {word} - {summary} | critical={critical} warning={warnings}\n{others}"),
        status,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_findings_are_one_line_with_a_host_list() {
        let gone = |node: &str| Finding {
            node: node.into(),
            summary: "a GPU | is gone".into(),
            severity: Health::Critical.into(),
            ..Finding::default()
        };
        let (text, status) = nagios(&["n1", "n2", "n2", "n4"].map(gone));
        assert_eq!(
            text,
            "GPUINV CRITICAL - 4 critical, 0 warnings; n[1-2,4]: a GPU / is gone (4 times) | critical=4 warning=0\n"
        );
        assert_eq!((status, nagios(&[]).1), (2, 0));
    }

    #[test]
    fn like_findings_still_say_which_gpus() {
        let hot = |node: &str| Finding {
            node: node.into(),
            pci: Some("0000:3b:00.0".into()),
            evidence: "hot".into(),
            ..Finding::default()
        };
        let text = findings(&["n1", "n2"].map(hot));
        assert!(text.contains("n[1-2]: ") && text.contains("n2/0000:3b:00.0: hot"), "{text}");
    }
}
