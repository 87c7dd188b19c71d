//! Makes a node's changes.

use anyhow::Context;
use gpuinv_model::time::{now_ms, rfc3339};
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
    core::{ApiResource, Request},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::{debug, info, warn};

use super::{
    Apis, call, core_resource, has_status,
    objects::{self, GPU_ANNOTATION, NODE_ANNOTATION, NodeObject, OWNER, OWNER_LABEL},
    watch::{Update, store},
};
use crate::{
    cluster::{CONDITION, Cluster, Condition, Rule, Taint},
    plan::{Change, Event},
};

/// Kubernetes keeps the events of nodes there.
const EVENT_NAMESPACE: &str = "default";

#[derive(Default)]
pub(crate) struct Written {
    /// The API server's answers. The next plan must know them, and the watch may be late.
    pub updates: Vec<Update>,
    pub failure: Option<anyhow::Error>,
}

pub(crate) async fn write(
    client: &Client,
    apis: &Apis,
    cluster: &Cluster,
    node: &str,
    changes: &[Change],
) -> Written {
    let writer = Writer { client, apis, cluster, node };
    let (mut written, mut taints_have_failed) = (Written::default(), false);
    for change in changes {
        // A taint must not be removed if the one that replaces it was not added.
        if taints_have_failed && change.is_of_taints() {
            continue;
        }
        match writer.make(change).await {
            Ok(update) => {
                written.updates.push(update);
                writer.report(change).await;
            }
            Err(error) => {
                taints_have_failed |= change.is_of_taints();
                // Someone else changed the node first. The watch will bring that, and a new plan.
                if !(matches!(change, Change::SetTaints(_)) && has_status(&error, 409)) {
                    written
                        .failure
                        .get_or_insert(error.context(format!("{node}: cannot {change}")));
                }
            }
        }
    }
    written
}

struct Writer<'a> {
    client: &'a Client,
    apis: &'a Apis,
    cluster: &'a Cluster,
    node: &'a str,
}

impl Writer<'_> {
    async fn make(&self, change: &Change) -> anyhow::Result<Update> {
        match change {
            Change::CreateRule { name, rule } => self.create_rule(name, rule).await,
            Change::DeleteRule { name, .. } => self.delete_rule(name).await,
            Change::SetTaints(taints) => {
                // This replaces everybody's taints, so it must fail if the node has changed.
                let version = self.cluster.nodes.version(self.node).unwrap_or(0).to_string();
                let patch =
                    json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
                self.patch_node(patch).await
            }
            Change::SetLabels(labels) => {
                self.patch_node(json!({"metadata": {"labels": labels}})).await
            }
            Change::SetCondition { condition, is_transition, .. } => {
                let (Condition { status, reason, message }, now) = (condition, rfc3339(now_ms()));
                let mut fields = json!({
                    "type": CONDITION, "status": status, "reason": reason, "message": message,
                    "lastHeartbeatTime": now,
                });
                if *is_transition {
                    fields["lastTransitionTime"] = now.into();
                }
                self.patch_condition(fields).await
            }
            Change::RemoveCondition => {
                self.patch_condition(json!({"type": CONDITION, "$patch": "delete"})).await
            }
        }
    }

    fn nodes(&self) -> Api<NodeObject> {
        Api::all_with(self.client.clone(), &core_resource("Node"))
    }

    async fn patch_node(&self, patch: Value) -> anyhow::Result<Update> {
        let node = call(self.nodes().patch(self.node, &as_owner(), &Patch::Merge(patch))).await?;
        Ok(Box::new(|cluster| store(&mut cluster.nodes, node, objects::node)))
    }

    async fn patch_condition(&self, fields: Value) -> anyhow::Result<Update> {
        // A plain merge would delete the other conditions.
        let patch = Patch::Strategic(json!({"status": {"conditions": [fields]}}));
        let node = call(self.nodes().patch_status(self.node, &as_owner(), &patch)).await?;
        Ok(Box::new(|cluster| store(&mut cluster.nodes, node, objects::node)))
    }

    fn rules(&self) -> anyhow::Result<&ApiResource> {
        self.apis.rules.as_ref().context("the cluster has no DeviceTaintRules")
    }

    async fn create_rule(&self, name: &str, rule: &Rule) -> anyhow::Result<Update> {
        let object = json!({
            "metadata": {
                "name": name,
                "labels": {OWNER_LABEL: OWNER},
                "annotations": {NODE_ANNOTATION: rule.node, GPU_ANNOTATION: rule.gpu},
            },
            "spec": {"deviceSelector": rule.device, "taint": Taint::new(rule.cause)},
        });
        let created = self.create(self.rules()?, None, object).await?;
        Ok(Box::new(|cluster| store(&mut cluster.rules, created, objects::rule)))
    }

    async fn delete_rule(&self, name: &str) -> anyhow::Result<Update> {
        let rules = Api::<DynamicObject>::all_with(self.client.clone(), self.rules()?);
        if let Err(error) = call(rules.delete(name, &DeleteParams::default())).await
            && !has_status(&error, 404)
        {
            return Err(error);
        }
        let name = name.to_owned();
        Ok(Box::new(|cluster| cluster.rules.update(name, u64::MAX, None)))
    }

    async fn create<K: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        mut object: Value,
    ) -> anyhow::Result<K> {
        object["apiVersion"] = resource.api_version.as_str().into();
        object["kind"] = resource.kind.as_str().into();
        let path = <DynamicObject as kube::Resource>::url_path(resource, namespace);
        let request =
            Request::new(path).create(&PostParams::default(), object.to_string().into())?;
        call(self.client.request(request)).await
    }

    /// What is worth an event is worth a line in the log.
    async fn report(&self, change: &Change) {
        let Some(event) = change.event() else { return debug!("{}: {change}", self.node) };
        info!("{}: {}", self.node, gpuinv_terminal::escape(&change.to_string()));
        if let Err(error) = self.post_event(event).await {
            warn!("{}: cannot post an event: {error:#}", self.node);
        }
    }

    async fn post_event(&self, Event { is_warning, reason, message }: Event) -> anyhow::Result<()> {
        let Some(node) = self.cluster.nodes.get(self.node) else { return Ok(()) };
        let now = rfc3339(now_ms());
        let event = json!({
            "metadata": {"generateName": "gpuinv-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node.uid},
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason, "message": message,
            "source": {"component": OWNER}, "reportingComponent": OWNER,
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        self.create::<Value>(&core_resource("Event"), Some(EVENT_NAMESPACE), event).await.map(drop)
    }
}

fn as_owner() -> PatchParams {
    PatchParams { field_manager: Some(OWNER.to_owned()), ..PatchParams::default() }
}
