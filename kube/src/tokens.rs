//! `gpuinv-kube tokens`, by which the chart's server gives the other pods their tokens.

use anyhow::Context;
use clap::Args;
use gpuinv_client::ConnectionArgs;
use gpuinv_proto::v1::{CreateTokenRequest, IdentifyRequest, RevokeTokenRequest, Role};
use gpuinv_terminal::print_line;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Map, json};
use tracing::info;

use crate::kubernetes::{call, core_resource};

const CA_KEY: &str = "ca.crt";

/// Add what a Secret lacks of the tokens join, scheduler and reader, and of ca.crt. It needs an admin token
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv-kube tokens gpuinv-tokens --namespace gpuinv")]
pub(crate) struct Tokens {
    /// The Secret, which must exist
    secret: String,
    /// Its namespace [default: that of the context, or of this pod]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Let a new machine join under the name of one that is gone
    #[arg(long)]
    rejoin: bool,
    /// Also add the token admin, for servers that have no lasting volume
    #[arg(long)]
    admin: bool,
}

impl Tokens {
    pub(crate) async fn execute(
        self,
        kubernetes: kube::Client,
        connection: &ConnectionArgs,
        dry_run: bool,
    ) -> anyhow::Result<()> {
        let namespace = self.namespace.unwrap_or_else(|| kubernetes.default_namespace().to_owned());
        let secrets =
            Api::<DynamicObject>::namespaced_with(kubernetes, &namespace, &core_resource("Secret"));
        let secret = call(secrets.get(&self.secret)).await.context("cannot read the Secret")?;
        let lacks = |key: &str| secret.data["data"][key].is_null();
        let mut roles = vec![Role::Join, Role::Scheduler, Role::Reader, Role::Admin];
        roles.retain(|&role| (self.admin || role != Role::Admin) && lacks(&role.name()));
        if dry_run {
            let keys =
                roles.iter().map(|role| role.name()).chain(lacks(CA_KEY).then(|| CA_KEY.into()));
            return Ok(keys
                .into_iter()
                .try_for_each(|key| print_line(&format!("would add {key}")))?);
        }
        if roles.is_empty() && !lacks(CA_KEY) {
            return Ok(());
        }

        let server = gpuinv_client::Client::connect(connection.accesses()?).await?;
        let (mut added, mut made) = (Map::new(), Vec::new());
        if lacks(CA_KEY) {
            let identity = server.call(server.trust().identify(IdentifyRequest {})).await?;
            added.insert(CA_KEY.to_owned(), identity.ca_pem.into());
        }
        for role in roles {
            let request = CreateTokenRequest {
                role: role.into(),
                name: format!("kubernetes-{}", role.name()),
                rejoin: self.rejoin && role == Role::Join,
                ..CreateTokenRequest::default()
            };
            let created = server.call(server.trust().create_token(request)).await?;
            added.insert(role.name(), created.token.into());
            made.extend(created.info.map(|info| info.id));
        }
        // Several servers may do this at once. The version lets only the first succeed.
        let version = secret.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "stringData": added});
        let patched =
            call(secrets.patch(&self.secret, &PatchParams::default(), &Patch::Merge(patch))).await;
        // The caller tries again, and each try must not leave its tokens in force.
        if patched.is_err()
            && let Ok(now) = call(secrets.get(&self.secret)).await
            && now.metadata.resource_version == version
        {
            for id_or_name in made {
                server.call(server.trust().revoke_token(RevokeTokenRequest { id_or_name })).await?;
            }
        }
        patched.context("cannot write the Secret")?;
        info!(
            "added {} to the Secret {}",
            Vec::from_iter(added.keys().cloned()).join(", "),
            self.secret
        );
        Ok(())
    }
}
