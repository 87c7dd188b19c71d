//! Declares which nodes should exist, and with how many GPUs.

use std::collections::BTreeSet;

use gpuinv_model::{
    hostlist,
    limits::{GPUS_PER_NODE, check_node_name},
    text::counted,
};
use gpuinv_proto::v1::{Changed, Event, EventKind, ExpectRequest};

use super::{check_texts, with_author, write_revision};
use crate::{
    error::RequestError,
    query::LazyNames,
    state::{
        Draft, events,
        record::{Declaration, Record},
    },
};

pub(crate) fn declaration(draft: &Draft, node: &str) -> Declaration {
    let declared = draft.ledger().node(node).and_then(|node| node.declaration.as_deref());
    declared.cloned().unwrap_or(Declaration {
        node: node.to_owned(),
        since_ms: draft.now_ms,
        ..Declaration::default()
    })
}

pub(crate) fn expect(draft: &mut Draft, request: ExpectRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    if request.gpus_per_node() as usize > GPUS_PER_NODE {
        return Err(RequestError::Invalid(format!("a node has at most {GPUS_PER_NODE} GPUs")));
    }
    let typed = hostlist::expand(&request.nodes.join(",")).map_err(RequestError::Invalid)?;
    let (known, mut names) = (LazyNames::new(draft.ledger(), None), BTreeSet::new());
    for name in &typed {
        check_node_name(name)
            .map_err(|rule| RequestError::Invalid(format!("'{name}' will not do, since {rule}")))?;
        names.insert(known.resolve(name)?.unwrap_or(name).to_owned());
    }
    let now_ms = draft.now_ms;
    Ok(write_revision(draft, |draft, changed| {
        for name in names {
            let old = draft.ledger().node(&name).and_then(|node| node.declaration.clone());
            let has_vacancies = old.as_ref().is_some_and(|old| old.vacancies > 0);
            let old = old.map(|old| old.gpus);
            if old == Some(request.gpus_per_node) && !has_vacancies {
                continue;
            }
            let declared = Declaration {
                gpus: request.gpus_per_node,
                since_ms: now_ms,
                vacancies: 0,
                ..declaration(draft, &name)
            };
            draft.put(now_ms, Record::Declaration(declared));
            let with = request
                .gpus_per_node
                .map(|gpus| format!(" with {}", counted(gpus as usize, "GPU")))
                .unwrap_or_default();
            let event = events::node_event(
                EventKind::Expected,
                &name,
                now_ms,
                format!("is expected{with}"),
            );
            let [old, new] = [old.flatten(), request.gpus_per_node]
                .map(|gpus| gpus.map(|gpus| gpus.to_string()));
            draft.emit(with_author(
                &request.author,
                Event { old_value: old, new_value: new, ..event },
            ));
            changed.nodes.push(name);
        }
    }))
}
