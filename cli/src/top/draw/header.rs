//! The top lines: what is shown, how old it is, and what it adds up to.

use gpuinv_model::{text::counted, time};
use gpuinv_proto::v1::{Finding, Muting, Subject};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{alarm, cut, joined};
use crate::top::{
    fetch::{Answer, Rows},
    request::Question,
    state::State,
};

const MAX_FINDINGS: usize = 5;

pub(super) fn lines(state: &State, now_ms: i64, width: usize) -> Vec<Line<'static>> {
    let mut lines = vec![title(state, now_ms, width)];
    let Some(listing) = state.page.question.listing() else { return lines };
    if !listing.filter.is_empty() {
        lines.push(cut(&format!("where {}", listing.filter), width).cyan().into());
    }
    if let Some((Answer::Rows(rows), _)) = &state.page.answer {
        lines.push(joined(totals(rows, listing.subject), width));
        lines.extend(findings(&rows.findings, width));
    }
    lines.push(Line::default());
    lines
}

fn title(state: &State, now_ms: i64, width: usize) -> Line<'static> {
    let freshness = match (state.old_by_ms(now_ms), &state.page.answer, &state.page.problem) {
        (Some(age_ms), ..) => format!(" {} old ", time::rounded(age_ms)).red().reversed(),
        (None, Some(_), _) => "live".green(),
        (None, None, Some(_)) => " no data ".red().reversed(),
        (None, None, None) => "asking".into(),
    };
    let name = match &state.page.question {
        Question::Fleet(listing) => {
            let subject = if listing.subject == Subject::Nodes { "Nodes" } else { "GPUs" };
            format!("{subject} {}", listing.targets.join(" "))
        }
        Question::Node(listing) => format!("Node {}", listing.targets.join(" ")),
        Question::NodeDetails(node) => format!("Details of {node}"),
        Question::Gpu { node, pci } => format!("GPU {node}/{pci}"),
    };
    let room = width.saturating_sub(freshness.width() + 1);
    let mut line =
        joined([cut(name.trim_end(), room).bold(), cut(&state.server, width).dim()], room);
    let gap = " ".repeat(width.saturating_sub(line.width() + freshness.width()));
    line.spans.extend([gap.into(), freshness]);
    line
}

/// The most important totals come first, because a narrow screen drops the last.
fn totals(rows: &Rows, subject: Subject) -> Vec<Span<'static>> {
    let noun = if subject == Subject::Nodes { "node" } else { "GPU" };
    let groups = [
        ("critical", ("health", "critical")),
        ("warning", ("health", "warning")),
        ("stale", ("stale", "true")),
        ("simulated", ("simulated", "true")),
    ];
    let groups = groups.into_iter().filter_map(|(word, only)| {
        Some(Span::styled(format!("{} {word}", rows.sum("count", Some(only))?), alarm(word)))
    });
    let sums = [
        ("sum(gpu_count)", "GPUs"),
        ("sum(gpus_available)", "available"),
        ("sum(available)", "available"),
        ("sum(busy)", "busy"),
        ("sum(cordoned)", "cordoned"),
    ];
    let sums = sums
        .into_iter()
        .filter_map(|(column, word)| Some(format!("{} {word}", rows.sum(column, None)?)));
    let power = rows.sum("sum(power)", None).map(|watts| match watts {
        ..1000.0 => format!("{watts:.0} W"),
        _ => format!("{:.1} kW", watts / 1000.0),
    });
    [counted(rows.count(), noun).into()]
        .into_iter()
        .chain(groups)
        .chain(sums.chain(power).map(Span::raw))
        .collect()
}

fn findings(findings: &[Finding], width: usize) -> impl Iterator<Item = Line<'static>> {
    let line = move |finding: &Finding| {
        let severity = finding.severity().name();
        let place = finding.pci.as_ref().map(|pci| format!("{pci}: ")).unwrap_or_default();
        let muted = if finding.muting() == Muting::Unspecified { "" } else { "(muted) " };
        let text = format!("{severity:8}  {muted}{place}{}; {}", finding.summary, finding.evidence);
        cut(&text, width).style(alarm(&severity)).into()
    };
    let others = findings.len().saturating_sub(MAX_FINDINGS);
    let others = (others > 0).then(|| format!("and {others} more, which n shows").into());
    findings.iter().take(MAX_FINDINGS).map(line).chain(others)
}
