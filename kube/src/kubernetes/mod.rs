//! All that talks to the API server.

mod objects;
mod pods;
mod watch;
mod write;

use std::{fs, time::Duration};

use anyhow::{Context, anyhow};
use kube::{
    Client, Config,
    core::{ApiResource, GroupVersionKind},
};
use tokio::time::timeout;
pub(crate) use watch::{Forbidden, watch, watch_pods};
pub(crate) use write::write;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const DRA_GROUP: &str = "resource.k8s.io";
/// Newest first. Slices have another shape in `v1beta1`, and so count as absent there.
const SLICE_VERSIONS: [&str; 2] = ["v1", "v1beta2"];
const RULE_VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1alpha3"];

pub(crate) async fn connect() -> anyhow::Result<Client> {
    // These errors' texts have their causes in them already.
    let mut config = Config::infer()
        .await
        .map_err(|error| anyhow!("cannot find a Kubernetes cluster; set KUBECONFIG: {error}"))?;
    // kubectl takes a token file that ends in a line break, and the kube crate does not. A pod's
    // file has none, and must stay a file, since it is renewed.
    let auth = &mut config.auth_info;
    if let Some(Ok(token)) = auth.token_file.as_ref().map(fs::read_to_string)
        && token != token.trim()
    {
        auth.token.get_or_insert_with(|| token.trim().into());
    }
    Client::try_from(config).map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}

/// Gives a call a deadline, and an error that says its cause once.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let answer = timeout(REQUEST_TIMEOUT, request).await.ok();
    answer.context("the Kubernetes API server does not answer")?.map_err(|error| match error {
        kube::Error::Api(status) => Refused { code: status.code, message: status.message }.into(),
        other => anyhow!("{}", anyhow!(other).root_cause()),
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refused {
    code: u16,
    message: String,
}

fn has_status(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == code)
}

/// The kinds that not every cluster serves, in the versions that this one does.
#[derive(Clone, PartialEq)]
pub(crate) struct Apis {
    slices: Option<ApiResource>,
    claims: Option<ApiResource>,
    rules: Option<ApiResource>,
}

impl Apis {
    pub(crate) async fn discover(client: &Client) -> anyhow::Result<Self> {
        let mut served = Vec::new();
        for version in RULE_VERSIONS {
            match call(client.list_api_group_resources(&format!("{DRA_GROUP}/{version}"))).await {
                Ok(list) => served.extend(list.resources.into_iter().map(|it| (version, it.kind))),
                Err(error) if has_status(&error, 404) => {}
                Err(error) => return Err(error.context("cannot use the Kubernetes API server")),
            }
        }
        let find = |kind: &str, versions: &[&str]| {
            let (version, _) =
                served.iter().find(|(version, it)| it == kind && versions.contains(version))?;
            Some(resource(DRA_GROUP, version, kind))
        };
        Ok(Self {
            slices: find("ResourceSlice", &SLICE_VERSIONS),
            claims: find("ResourceClaim", &SLICE_VERSIONS),
            rules: find("DeviceTaintRule", &RULE_VERSIONS),
        })
    }
}

fn resource(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

pub(crate) fn core_resource(kind: &str) -> ApiResource {
    resource("", "v1", kind)
}
