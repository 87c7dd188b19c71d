//! Keeps a [`Cluster`] equal to what the API server has.

use std::fmt::Debug;

use anyhow::anyhow;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::ApiResource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Config, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

use super::{Apis, core_resource, objects, pods};
use crate::cluster::{Cache, Cluster};

/// A node can take 30 KiB, and a page is in memory whole.
const PAGE_SIZE: u32 = 100;

/// Applies one event, and says whether that changed anything.
pub(crate) type Update = Box<dyn FnOnce(&mut Cluster) -> bool + Send>;
/// It goes on after an error.
type Updates = BoxStream<'static, anyhow::Result<Update>>;

/// An empty cluster, and the endless stream that fills in its nodes, slices and rules.
pub(crate) fn watch(client: &Client, apis: &Apis) -> (Cluster, Updates) {
    let all = || Config::default().page_size(PAGE_SIZE);
    let own = all().labels(&format!("{}={}", objects::OWNER_LABEL, objects::OWNER));
    let nodes = core_resource("Node");
    let streams = [
        watch_kind(client, Some(&nodes), all(), objects::node, |cluster| &mut cluster.nodes),
        watch_kind(client, apis.slices.as_ref(), all(), objects::slice, |cluster| {
            &mut cluster.slices
        }),
        watch_kind(client, apis.rules.as_ref(), own, objects::rule, |cluster| &mut cluster.rules),
    ];
    let cluster = Cluster { has_rules: apis.rules.is_some(), ..Cluster::default() };
    (cluster, stream::select_all(streams).boxed())
}

/// The stream that fills in the pods and their claims.
pub(crate) fn watch_pods(client: &Client, apis: &Apis) -> Updates {
    let all = || Config::default().page_size(PAGE_SIZE);
    let (resource, running) = (core_resource("Pod"), all().fields(pods::BOUND_AND_UNFINISHED));
    let pods = watch_kind(client, Some(&resource), running, pods::pod, |cluster| &mut cluster.pods);
    let claims =
        watch_kind(client, apis.claims.as_ref(), all(), pods::claim, |cluster| &mut cluster.claims);
    stream::select(pods, claims).boxed()
}

/// `convert` gives `None` for an object that is of no interest.
fn watch_kind<K, T>(
    client: &Client,
    resource: Option<&ApiResource>,
    config: Config,
    convert: fn(K) -> Option<T>,
    cache: fn(&mut Cluster) -> &mut Cache<T>,
) -> Updates
where
    K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + 'static,
{
    let events = match resource {
        Some(resource) => {
            watcher(Api::all_with(client.clone(), resource), config).default_backoff().boxed()
        }
        // A kind that is not served is an empty list.
        None => stream::iter([Ok(Event::InitDone)]).boxed(),
    };
    let plural = resource.map(|resource| resource.plural.clone()).unwrap_or_default();
    let to_update = move |event: watcher::Result<Event<K>>| -> anyhow::Result<Update> {
        let event = event.map_err(|error| describe(error, &plural))?;
        Ok(Box::new(move |cluster| apply(cache(cluster), event, convert)))
    };
    events.map(to_update).boxed()
}

/// The service account lacks a right, and trying again will not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Forbidden(String);

fn describe(error: watcher::Error, plural: &str) -> anyhow::Error {
    use watcher::Error::*;
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => {
            let message = format!("cannot watch {plural}: {}", status.message);
            if status.code == 403 { Forbidden(message).into() } else { anyhow!(message) }
        }
        other => anyhow!("cannot watch {plural}: {}", anyhow::Error::new(other).root_cause()),
    }
}

fn apply<K: Resource, T: PartialEq>(
    cache: &mut Cache<T>,
    event: Event<K>,
    convert: fn(K) -> Option<T>,
) -> bool {
    match event {
        Event::Init => {
            *cache = Cache::default();
            false
        }
        Event::InitDone => {
            cache.is_synced = true;
            true
        }
        Event::InitApply(object) | Event::Apply(object) => store(cache, object, convert),
        Event::Delete(object) => store(cache, object, |_| None),
    }
}

pub(super) fn store<K: Resource, T: PartialEq>(
    cache: &mut Cache<T>,
    object: K,
    convert: fn(K) -> Option<T>,
) -> bool {
    let version = object.resource_version().and_then(|version| version.parse().ok());
    let name = match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
        None => object.name_any(),
    };
    cache.update(name, version.unwrap_or(0), convert(object))
}
