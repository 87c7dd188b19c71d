//! Adds and removes the site's own health rules.

use gpuinv_model::{
    text::{did_you_mean, truncate},
    time::{self, DAY},
};
use gpuinv_proto::v1::{
    AddRuleRequest, AddRuleResponse, EventKind, Health, RemoveRuleRequest, RemoveRuleResponse,
    Selection, SiteRule, Subject,
};

use super::{check_texts, select_any, with_author};
use crate::{
    error::RequestError::{self, Conflict, Invalid, NotFound},
    health,
    state::{Draft, events, record::Record},
};

/// Each rule reads every GPU at each sweep.
const MAX_RULES: usize = 100;
const MAX_NAME_BYTES: usize = 64;
const MAX_WAIT: i64 = 30 * DAY;

pub(crate) fn add(
    draft: &mut Draft,
    request: AddRuleRequest,
) -> Result<AddRuleResponse, RequestError> {
    let mut rule = request.rule.ok_or_else(|| Invalid("give a rule".to_owned()))?;
    rule.name = normal_name(&rule.name);
    rule.filter = rule.filter.trim().to_owned();
    rule.since_ms = draft.now_ms;
    if rule.severity == Health::Unspecified as i32 {
        rule.set_severity(Health::Warning);
    }
    check(&rule)?;
    let filter = health::parse_site_filter(draft.ledger(), &rule.filter).map_err(Invalid)?;
    let judges_gpus = filter.looks_at_gpus();
    let selection = Selection { filter: rule.filter.clone(), ..Selection::default() };
    let selected = select_any(draft, Some(selection), Subject::Gpus)?;
    let match_count = match judges_gpus {
        true => selected.gpus(draft.fleet(), draft.now_ms).count(),
        false => selected.parts().count(),
    } as u32;

    let name = &rule.name;
    match draft.ledger().site_rule(name) {
        Some(old)
            if (&old.filter, old.for_ms, old.severity)
                == (&rule.filter, rule.for_ms, rule.severity) => {}
        Some(_) => {
            return Err(Conflict(format!(
                "there is another rule {name}; `gpuinv rule remove {name}` first"
            )));
        }
        None if draft.ledger().site_rules().len() >= MAX_RULES => {
            return Err(Invalid(format!("a site has at most {MAX_RULES} rules of its own")));
        }
        None => draft.revise(|draft| {
            announce(draft, &rule.author, format!("added the rule {name}: {}", rule.filter));
            draft.put(draft.now_ms, Record::SiteRule(rule.clone()));
        }),
    }
    Ok(AddRuleResponse { revision: draft.ledger().revision, match_count, judges_gpus })
}

pub(crate) fn remove(
    draft: &mut Draft,
    request: RemoveRuleRequest,
) -> Result<RemoveRuleResponse, RequestError> {
    check_texts([&request.author])?;
    let (fleet, now_ms, name) = (draft.fleet().clone(), draft.now_ms, normal_name(&request.name));
    if health::is_built_in(&name) {
        return Err(Invalid(format!(
            "{name} is built in; `gpuinv resolve --rule {name} --accept` quiets its findings"
        )));
    }
    let Some(rule) = fleet.ledger.site_rule(&name) else {
        let name = truncate(&name, MAX_NAME_BYTES);
        let hint = did_you_mean(name, fleet.ledger.site_rules().map(|rule| rule.name.as_str()));
        return Err(NotFound(format!("there is no rule '{name}'{hint}")));
    };
    draft.revise(|draft| {
        announce(draft, &request.author, format!("removed the rule {name}"));
        draft.remove(now_ms, Record::SiteRule(rule.clone()));
        for node in fleet.views(now_ms) {
            for record in node.state.findings.iter().filter(|record| record.finding.rule == name) {
                if record.counts() {
                    let event = health::event(EventKind::FindingClosed, node, record, now_ms);
                    draft.emit(with_author(&request.author, event));
                }
                draft.remove(now_ms, Record::Finding((**record).clone()));
            }
        }
    });
    Ok(RemoveRuleResponse { revision: draft.ledger().revision })
}

fn normal_name(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}

fn check(rule: &SiteRule) -> Result<(), RequestError> {
    check_texts([&rule.author])?;
    let (name, is_allowed) = (&rule.name, |c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
    let problem = if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || name.len() > MAX_NAME_BYTES
        || !name.chars().all(is_allowed)
    {
        format!(
            "a rule's name starts with a letter or digit, and has at most {MAX_NAME_BYTES} letters, digits, '_' and '-'"
        )
    } else if health::is_built_in(name) {
        format!("{name} is the name of a built-in rule; choose another")
    } else if !(0..=MAX_WAIT).contains(&rule.for_ms) {
        format!("a rule waits for {} at most", time::rounded(MAX_WAIT))
    } else if ![Health::Warning, Health::Critical].contains(&rule.severity()) {
        "a rule's severity is warning or critical".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid(problem))
}

fn announce(draft: &mut Draft, author: &str, summary: String) {
    let event = events::node_event(EventKind::RuleChanged, "", draft.now_ms, summary);
    draft.emit(with_author(author, event));
}
