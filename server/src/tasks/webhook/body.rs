//! The JSON body of a webhook post.

use std::collections::BTreeMap;

use gpuinv_model::{Value, fields::records, hostlist, text::truncate};
use gpuinv_proto::v1::{Event, EventKind, Finding};
use gpuinv_terminal::escape;

/// Discord's limit is 2000 characters.
const MAX_TEXT: usize = 1900;
const MAX_DEVICES: usize = 3;

/// `text` is for Slack, Mattermost and Teams, `content` for Discord, and `findings` for programs.
pub(super) fn body(events: &[Event]) -> Value {
    let state =
        |event: &Event| if event.kind() == EventKind::FindingOpened { "opened" } else { "closed" };
    let findings = events.iter().filter_map(|event| Some((state(event), event.finding.as_ref()?)));
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (state, finding) in findings.clone() {
        let heading = if state == "opened" { finding.severity().name() } else { "over".to_owned() };
        alike.entry((heading, &finding.summary)).or_default().push(finding);
    }
    let lines = alike.into_iter().map(|((heading, summary), findings)| {
        let nodes = hostlist::compress(findings.iter().map(|finding| finding.node.as_str()));
        format!("gpuinv {heading}: {nodes}: {}{}", inert(summary), inert(&devices(&findings)))
    });
    let text = lines.collect::<Vec<_>>().join("\n");
    let record =
        |(state, finding): (&str, _)| records::finding(finding).with("state", state.into());
    Value::record([
        ("text", truncate(&text, MAX_TEXT).into()),
        ("content", truncate(&text, MAX_TEXT).into()),
        ("findings", findings.map(record).collect()),
    ])
}

/// Names the first few GPUs or ports that the findings are about.
fn devices(findings: &[&Finding]) -> String {
    let mut names: Vec<_> = findings.iter().filter_map(|finding| finding.device()).collect();
    if names.len() > MAX_DEVICES {
        let others = names.drain(MAX_DEVICES..).count();
        names.push(format!("and {others} more"));
    }
    if names.is_empty() { String::new() } else { format!(" - {}", names.join("; ")) }
}

/// Makes text from a node safe for chat: it must not form a link or mention a channel.
fn inert(text: &str) -> String {
    escape(text).replace(['<', '['], "(").replace(['>', ']'], ")").replace('@', "(at)")
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::Health;

    use super::*;

    #[test]
    fn the_text_names_the_gpu_and_its_serial() {
        let finding = Finding {
            node: "gpu07".into(),
            pci: Some("0000:3b:00.0".into()),
            model: Some("H100".into()),
            serial: Some("1650001".into()),
            severity: Health::Critical.into(),
            summary: "a GPU is gone".into(),
            ..Finding::default()
        };
        let kind = EventKind::FindingOpened.into();
        let opened = Event { kind, finding: Some(finding), ..Event::default() };
        let Value::Record(entries) = body(&[opened]) else { panic!() };
        assert_eq!(
            entries[0].1.to_string(),
            "gpuinv critical: gpu07: a GPU is gone - gpu07/0000:3b:00.0, H100, serial 1650001"
        );
    }

    #[test]
    fn a_nodes_words_cannot_call_a_channel_or_overflow_a_message() {
        let opened = |number: usize| Event {
            kind: EventKind::FindingOpened.into(),
            finding: Some(Finding {
                node: "n".into(),
                severity: Health::Warning.into(),
                summary: format!("runs driver <!channel> @all [{number}](x)"),
                ..Finding::default()
            }),
            ..Event::default()
        };
        let Value::Record(entries) = body(&Vec::from_iter((0..100).map(opened))) else { panic!() };
        let text = entries[0].1.to_string();
        assert!(text.starts_with("gpuinv warning: n: runs driver (!channel) (at)all (0)(x)\n"));
        assert_eq!(text.len(), MAX_TEXT);
        assert!(matches!(&entries[2].1, Value::List(findings) if findings.len() == 100));
    }
}
