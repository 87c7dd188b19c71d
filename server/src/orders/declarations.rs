//! Labels, and nodes that are expected.

use std::collections::BTreeSet;

use gpuinv_model::{
    hostlist,
    limits::{GPUS_PER_NODE, LABELS_PER_NODE, check_label, check_node_name},
    text::counted,
};
use gpuinv_proto::v1::{Changed, Event, EventKind, ExpectRequest, LabelRequest, Subject};

use super::{by, carry_out, check_texts, choose};
use crate::fleet::{
    Draft, Refusal, changes,
    record::{Declaration, Record},
};

pub(super) fn declaration(draft: &Draft, node: &str) -> Declaration {
    let declared = draft.ledger().node(node).and_then(|node| node.declaration.as_deref());
    declared.cloned().unwrap_or(Declaration {
        node: node.to_owned(),
        since_ms: draft.now_ms,
        ..Declaration::default()
    })
}

pub(crate) fn label(draft: &mut Draft, request: LabelRequest) -> Result<Changed, Refusal> {
    check_texts([&request.author])?;
    request
        .set
        .iter()
        .try_for_each(|(key, value)| check_label(key, value))
        .map_err(Refusal::Malformed)?;
    let chosen = choose(draft, request.selection, Subject::Nodes)?;
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    let mut declarations = Vec::new();
    for (node, _) in chosen.nodes(&fleet, now_ms) {
        let mut declared = declaration(draft, node.name);
        for key in &request.remove {
            if declared.labels.remove(key).is_none() && node.state.facts.labels.contains_key(key) {
                return Err(Refusal::Conflict(format!(
                    "{} has the label '{key}' from its agent; remove that --label there",
                    node.name
                )));
            }
        }
        declared.labels.extend(request.set.clone());
        if declared.labels.len() > LABELS_PER_NODE {
            return Err(Refusal::Malformed(format!(
                "a node may be given at most {LABELS_PER_NODE} labels"
            )));
        }
        declarations
            .extend((declared != declaration(draft, node.name)).then_some((node, declared)));
    }
    Ok(carry_out(draft, |draft, changed| {
        for (node, declared) in declarations {
            draft.put(now_ms, Record::Declaration(declared));
            let new =
                draft.ledger().node(node.name).map(|node| node.labels.clone()).unwrap_or_default();
            for event in changes::of_labels(node.name, now_ms, &node.state.labels, &new) {
                draft.emit(by(&request.author, event));
            }
            changed.nodes.push(node.name.to_owned());
        }
    }))
}

pub(crate) fn expect(draft: &mut Draft, request: ExpectRequest) -> Result<Changed, Refusal> {
    check_texts([&request.author])?;
    if request.gpus_per_node() as usize > GPUS_PER_NODE {
        return Err(Refusal::Malformed(format!("a node has at most {GPUS_PER_NODE} GPUs")));
    }
    let names = BTreeSet::from_iter(
        hostlist::expand(&request.nodes.join(",")).map_err(Refusal::Malformed)?,
    );
    for name in &names {
        check_node_name(name)
            .map_err(|rule| Refusal::Malformed(format!("'{name}' will not do, since {rule}")))?;
    }
    let now_ms = draft.now_ms;
    Ok(carry_out(draft, |draft, changed| {
        for name in names {
            let old =
                draft.ledger().node(&name).and_then(|node| Some(node.declaration.as_ref()?.gpus));
            if old == Some(request.gpus_per_node) {
                continue;
            }
            let declared = Declaration {
                gpus: request.gpus_per_node,
                since_ms: now_ms,
                ..declaration(draft, &name)
            };
            draft.put(now_ms, Record::Declaration(declared));
            let with = request
                .gpus_per_node
                .map(|gpus| format!(" with {}", counted(gpus as usize, "GPU")))
                .unwrap_or_default();
            let event = changes::node_event(
                EventKind::Expected,
                &name,
                now_ms,
                format!("is expected{with}"),
            );
            let [old, new] = [old.flatten(), request.gpus_per_node]
                .map(|gpus| gpus.map(|gpus| gpus.to_string()));
            draft.emit(by(&request.author, Event { old_value: old, new_value: new, ..event }));
            changed.nodes.push(name);
        }
    }))
}
