//! The routes of administrators: cordons and labels.

use std::collections::BTreeMap;

use gpuinv_model::answers;
use gpuinv_proto::v1::{Changed, CordonRequest, LabelRequest, UncordonRequest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    endpoint::{Call, Endpoint, Gives, Reply, endpoint},
    parameters::{Duration, Filter, Names, Targets, select},
    schemas,
};
use crate::error::RequestError;

pub(super) fn endpoints() -> Vec<Endpoint> {
    let changed = || Gives::Object(schemas::named("Changed"));
    vec![
        endpoint("POST /v1/cordons", "cordon", changed(), cordon),
        endpoint("DELETE /v1/cordons", "uncordon", changed(), uncordon),
        endpoint("POST /v1/labels", "label", changed(), label),
    ]
}

async fn give_changed(call: &Call, changed: Option<Changed>) -> Reply {
    call.record(answers::changed(&changed.unwrap_or_default())).await
}

/// Keeps new work off nodes or GPUs, as `gpuinv cordon`. It needs `target` or `where`.
#[derive(Deserialize, JsonSchema)]
struct Cordon {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// Why. It is shown wherever the cordon is
    reason: String,
    /// Lift it after this long. The default is never
    r#for: Option<Duration>,
    /// Lift it once the cards then in the node or slot have passed the full tests
    #[serde(default)]
    until_verified: bool,
    /// Who asks. The history also keeps the token's name
    author: Option<String>,
}

async fn cordon(call: Call, given: Cordon) -> Reply {
    let request = CordonRequest {
        selection: select(given.target, given.r#where, None),
        reason: given.reason,
        ttl_ms: given.r#for.map(|ttl| ttl.0),
        until_verified: given.until_verified,
        author: given.author.unwrap_or_default(),
    };
    give_changed(&call, call.service.cordon(&call.caller, request).await?.changed).await
}

/// Lifts cordons, as `gpuinv uncordon`. It needs `target` or `where`.
#[derive(Deserialize, JsonSchema)]
struct Uncordon {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// Who asks. The history also keeps the token's name
    author: Option<String>,
}

async fn uncordon(call: Call, given: Uncordon) -> Reply {
    let request = UncordonRequest {
        selection: select(given.target, given.r#where, None),
        author: given.author.unwrap_or_default(),
    };
    give_changed(&call, call.service.uncordon(&call.caller, request).await?.changed).await
}

/// Sets and removes labels of nodes and cards, as `gpuinv label`. It needs `target` or `where`.
#[derive(Deserialize, JsonSchema)]
struct Label {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// The labels to set
    #[serde(default)]
    set: BTreeMap<String, String>,
    /// The keys of labels to remove
    #[serde(default)]
    remove: Names,
    /// Who asks. The history also keeps the token's name
    author: Option<String>,
}

async fn label(call: Call, given: Label) -> Reply {
    if given.set.is_empty() && given.remove.0.is_empty() {
        return Err(
            RequestError::Invalid("give labels to set, or keys to remove".to_owned()).into()
        );
    }
    let request = LabelRequest {
        selection: select(given.target, given.r#where, None),
        set: given.set,
        remove: given.remove.0,
        author: given.author.unwrap_or_default(),
    };
    give_changed(&call, call.service.label(&call.caller, request).await?.changed).await
}
