//! One write to the cluster, and how it reads in a log.

use std::{collections::BTreeMap, fmt};

use crate::cluster::{CONDITION, Condition, DeviceAddress, EFFECT, Rule, Taint};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    CreateRule {
        name: String,
        rule: Rule,
    },
    /// The node's whole list.
    SetTaints(Vec<Taint>),
    DeleteRule {
        name: String,
        rule: Rule,
    },
    SetCondition {
        condition: Condition,
        is_transition: bool,
        event: Option<Event>,
    },
    RemoveCondition,
    /// `None` removes a label.
    SetLabels(BTreeMap<&'static str, Option<String>>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Change {
    pub(crate) fn is_of_taints(&self) -> bool {
        matches!(self, Self::CreateRule { .. } | Self::SetTaints(_) | Self::DeleteRule { .. })
    }

    /// The lowest is made first.
    pub(crate) fn urgency(&self) -> u8 {
        match self {
            Self::CreateRule { .. } | Self::SetTaints(_) | Self::DeleteRule { .. } => 0,
            Self::SetCondition { condition, .. } if condition.status == "False" => 0,
            Self::SetCondition { event: Some(_), .. } => 1,
            Self::SetCondition { .. } | Self::RemoveCondition | Self::SetLabels(_) => 2,
        }
    }

    /// What to post on the node once the change is made.
    pub(crate) fn event(&self) -> Option<Event> {
        let is_warning = match self {
            Self::CreateRule { .. } => true,
            Self::SetTaints(taints) => taints.iter().any(|taint| taint.cause().is_some()),
            Self::DeleteRule { .. } => false,
            Self::SetCondition { event, .. } => return event.clone(),
            Self::RemoveCondition | Self::SetLabels(_) => return None,
        };
        let reason = if is_warning { "Tainted" } else { "Untainted" };
        Some(Event { is_warning, reason: reason.into(), message: self.to_string() })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateRule { rule, .. } => write!(f, "taint {rule}"),
            Self::DeleteRule { rule, .. } => write!(f, "untaint {rule}"),
            Self::SetTaints(taints) => {
                let causes = taints.iter().filter_map(Taint::cause);
                let own: Vec<_> =
                    causes.map(|cause| format!("{}:{EFFECT}", cause.taint_key())).collect();
                match own.is_empty() {
                    true => write!(f, "untaint the node"),
                    false => write!(f, "taint the node with {}", own.join(" and ")),
                }
            }
            Self::SetCondition { condition: Condition { status, reason, message }, .. } => {
                write!(f, "set {CONDITION}={status} ({reason}): {message}")
            }
            Self::RemoveCondition => write!(f, "remove {CONDITION}"),
            // As `kubectl label` takes them.
            Self::SetLabels(labels) => {
                write!(f, "label")?;
                labels.iter().try_for_each(|(key, value)| match value {
                    Some(value) => write!(f, " {key}={value}"),
                    None => write!(f, " {key}-"),
                })
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceAddress { driver, pool, device } = &self.device;
        let (gpu, key) = (&self.gpu, self.cause.taint_key());
        write!(f, "the device {driver}/{pool}/{device} ({gpu}), {key}:{EFFECT}")
    }
}
