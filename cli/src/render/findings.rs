//! Findings for people and for Nagios.

use std::collections::{BTreeSet, HashMap};

use gpuinv_model::{Table, fields::records, hostlist, text::counted, time};
use gpuinv_proto::v1::{Finding, Health, Muting, SiteRule};
use gpuinv_terminal::{Output, escape, human::hanging};

use super::{
    place::place,
    tables::{table_of, table_or},
};

/// How many findings of a group have their evidence shown.
const MAX_EXAMPLES: usize = 3;

/// Groups findings that have the same rule and summary, in order of first appearance.
fn alike(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<_>> = Vec::new();
    for finding in findings {
        let key = (finding.muting, finding.severity, &finding.rule, &finding.summary);
        let at = *positions.entry(key).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[at].push(finding);
    }
    groups
}

fn place_of(finding: &Finding) -> String {
    if finding.node.is_empty() {
        return "the server".to_owned();
    }
    // A port's evidence names it, and its card's address is no target.
    place(&finding.node, finding.pci.as_deref().filter(|_| finding.port.is_none()))
}

/// `gpu[01-04]: a GPU is gone (6 times)`
fn headline(group: &[&Finding]) -> String {
    let nodes: BTreeSet<_> = group.iter().map(|finding| finding.node.as_str()).collect();
    let times =
        if group.len() > nodes.len() { format!(" ({} times)", group.len()) } else { String::new() };
    let place = if let [one] = group { place_of(one) } else { hostlist::compress(nodes) };
    escape(&format!("{place}: {}{times}", group[0].summary)).into_owned()
}

pub(crate) fn findings_table(findings: &[Finding]) -> Table {
    table_of(findings, records::finding)
}

pub(crate) fn print_rules(output: Output, rules: &[SiteRule]) -> anyhow::Result<()> {
    let mut table = table_of(rules, records::site_rule);
    for column in table.columns.iter_mut().filter(|column| column.name == "for") {
        column.unit = "s".to_owned();
    }
    table_or(output, table, "No rules of your own. `gpuinv rule add` makes one.")
}

pub(crate) fn findings_text(findings: &[Finding]) -> String {
    alike(findings).iter().map(|group| paragraph(group)).collect::<Vec<_>>().join("\n")
}

fn paragraph(group: &[&Finding]) -> String {
    let first = group[0];
    let evidence = evidence(group).into_iter().filter(|line| !line.is_empty());
    let lines = evidence.chain([rule_and_age(group), first.action.clone()]);
    let severity = format!("{:10}", first.severity().name().to_uppercase());
    let indent = " ".repeat(severity.len());
    let lines: String = lines.map(|line| hanging(&indent, &escape(&line))).collect();
    hanging(&severity, &headline(group)) + &lines
}

fn evidence(group: &[&Finding]) -> Vec<String> {
    let first = group[0];
    // The headline of several findings names their nodes, but not which GPUs.
    let adds_nothing = |other: &&Finding| other.pci.is_none() && other.evidence == first.evidence;
    if group.len() == 1 || group.iter().all(adds_nothing) {
        return first.card().into_iter().chain([first.evidence.clone()]).collect();
    }
    let line = |finding: &&Finding| {
        let card = finding.card().map(|card| format!(" ({card})")).unwrap_or_default();
        format!("{}{card}: {}", place_of(finding), finding.evidence)
    };
    let mut lines: Vec<_> = group.iter().map(line).collect();
    if lines.len() > MAX_EXAMPLES + 1 {
        let (others, rule) = (lines.drain(MAX_EXAMPLES..).count(), &first.rule);
        lines.push(format!("and {others} more, which `gpuinv health --rule {rule} -o csv` lists"));
    }
    lines
}

fn rule_and_age(group: &[&Finding]) -> String {
    let first = group[0];
    let since_ms = group.iter().map(|finding| finding.since_ms).fold(first.since_ms, i64::min);
    let age = time::rounded(time::now_ms().saturating_sub(since_ms));
    let muted = match first.muting() {
        Muting::Unspecified => String::new(),
        muting => format!(", {}", muting.name()),
    };
    format!("{}, since {} ({age}){muted}", first.rule, time::local(since_ms, false))
}

/// A status line with performance data, a line for each kind of finding, and the exit status.
pub(crate) fn nagios(findings: &[Finding]) -> (String, u8) {
    let count = |severity| findings.iter().filter(|finding| finding.severity() == severity).count();
    let (critical, warnings) = (count(Health::Critical), count(Health::Warning));
    let (word, status) = match (critical, warnings) {
        (0, 0) => ("OK", 0),
        (0, _) => ("WARNING", 1),
        _ => ("CRITICAL", 2),
    };
    let lines: Vec<_> =
        alike(findings).iter().map(|group| without_bars(&headline(group))).collect();
    let summary = match lines.first() {
        Some(worst) => format!("{critical} critical, {}; {worst}", counted(warnings, "warning")),
        None => "no findings".to_owned(),
    };
    let first = format!("GPUINV {word} - {summary} | critical={critical} warning={warnings}\n");
    let others: String = lines.iter().skip(1).map(|line| format!("{line}\n")).collect();
    (first + &others, status)
}

/// The status line of a check that could not be made.
pub(crate) fn nagios_unknown(cause: &str) -> String {
    let cause = escape(cause.lines().next().unwrap_or_default());
    format!("GPUINV UNKNOWN - {}\n", without_bars(&cause))
}

/// Nagios takes all that follows a bar for performance data.
fn without_bars(text: &str) -> String {
    text.replace('|', "/")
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
        let text = findings_text(&["n1", "n2"].map(hot));
        assert!(text.contains("n[1-2]: ") && text.contains("n2/0000:3b:00.0: hot"), "{text}");
    }
}
