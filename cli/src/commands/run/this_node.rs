//! Tells which node this machine is. A name proves nothing: `gpu01.a` and `gpu01.b` both call themselves `gpu01`.

use anyhow::{anyhow, bail};
use gpuinv_client::Client;
use gpuinv_model::limits::check_node_name;
use gpuinv_program::{NotFound, hostname};
use gpuinv_proto::v1::{ListNodesRequest, Node, Selection};

/// The node's exact name. `given` is the user's word, which counts unless the evidence is against it.
pub(super) async fn find(client: &Client, given: Option<String>) -> anyhow::Result<String> {
    let name = given.clone().unwrap_or_else(hostname);
    if given.is_some() {
        check_node_name(&name)
            .map_err(|rule| anyhow!("'{name}' will not do as --node, since {rule}"))?;
    }
    let boot_id = gpuinv_agent::local_boot_id();
    let mut own = nodes_with(client, "boot_id", boot_id.as_slice()).await?;
    let mut uuids = Vec::new();
    if own.is_empty() {
        // A container can have a boot id of its own, and the agent may not have reported this boot yet.
        uuids = gpuinv_agent::local_gpu_uuids().await.unwrap_or_default();
        own = nodes_with(client, "uuid", &uuids).await?;
    }
    // An agent that was given another name leaves a stale node behind.
    if own.iter().any(|node| !node.stale) {
        own.retain(|node| !node.stale);
    }
    match &own[..] {
        [node] if given.is_none() || node.name == name => return Ok(node.name.clone()),
        _ => {}
    }

    let selection = Selection { targets: vec![name.clone()], ..Selection::default() };
    let named = match list(client, selection).await {
        Err(error) if error.is::<NotFound>() => {
            bail!(NotFound(format!("{error}; give this node's name with --node")))
        }
        named => named?.pop().unwrap_or_default(),
    };
    let facts = named.facts.unwrap_or_default();
    // A differing boot id alone does not overrule the user, who may be in such a container.
    let is_other_machine =
        boot_id.is_some() && facts.boot_id.is_some() && (given.is_none() || !uuids.is_empty());
    let own = Vec::from_iter(own.iter().map(|node| node.name.as_str()));
    match &own[..] {
        _ if own.contains(&named.name.as_str()) => Ok(named.name),
        _ if facts.simulated && given.is_some() => Ok(named.name),
        [] if !is_other_machine => Ok(named.name),
        [] => bail!(NotFound(format!(
            "node {} is another machine, and no node has this one's boot id or GPUs; \
             run an agent here, with a --name of its own",
            named.name
        ))),
        _ => bail!(NotFound(format!(
            "this machine is {}, not {}; give its name with --node",
            own.join(" or "),
            named.name
        ))),
    }
}

/// The nodes that have, or whose GPUs have, one of these values in a field.
async fn nodes_with(client: &Client, field: &str, values: &[String]) -> anyhow::Result<Vec<Node>> {
    /// A few tell as much as all, and a filter's length is limited.
    const MAX_VALUES: usize = 32;
    let is_plain = |value: &&String| value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let tests = values.iter().filter(is_plain).map(|value| format!("{field} = '{value}'"));
    let filter = Vec::from_iter(tests.take(MAX_VALUES)).join(" or ");
    match filter.is_empty() {
        true => Ok(Vec::new()),
        false => list(client, Selection { filter, ..Selection::default() }).await,
    }
}

async fn list(client: &Client, selection: Selection) -> anyhow::Result<Vec<Node>> {
    let request = ListNodesRequest { selection: Some(selection) };
    client.all(client.fleet().list_nodes(request), |part| part.nodes).await
}
