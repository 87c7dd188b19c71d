//! `gpuinv token`

use std::io::{IsTerminal, stderr};

use clap::{Args, Subcommand, ValueEnum};
use gpuinv_client::Client;
use gpuinv_program::note;
use gpuinv_proto::{
    Access, ServerUrl,
    v1::{self, CreateTokenRequest, CreateTokenResponse, ListTokensRequest, RevokeTokenRequest},
};
use gpuinv_terminal::Output;

use crate::{render, selector_args::parse_millis};

/// Make, list and revoke tokens
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv token create --role join")]
pub(super) struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    Create(Create),
    /// List the tokens in force
    #[command(after_help = "Example:\n  gpuinv token list --all")]
    List {
        /// Also nodes' own credentials, and tokens that have ended
        #[arg(long, short)]
        all: bool,
    },
    /// End a token, and its open calls
    #[command(after_help = "Example:\n  gpuinv token revoke slurm")]
    Revoke {
        /// Its id or name. A node's credential has the node's name
        #[arg(value_name = "ID|NAME")]
        id_or_name: String,
    },
}

/// Print a new token. It cannot be shown again
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv token create --role join --expires 7d\n  \
                        gpuinv token create --role scheduler --name slurm")]
struct Create {
    /// What it may do
    #[arg(long, value_enum, ignore_case = true)]
    role: Role,
    /// Who uses it; history and leases go under this name [default: its role and id]
    #[arg(long)]
    name: Option<String>,
    /// End it after this long [default: never]
    #[arg(long, visible_alias = "ttl", value_name = "DURATION", value_parser = parse_millis)]
    expires: Option<i64>,
    /// For the role join: let only the nodes of this host list join, also in place of earlier installations
    #[arg(long = "node", visible_alias = "nodes", value_name = "NODES")]
    host_list: Option<String>,
    /// For the role join and diskless nodes: let any node that is not connected join again
    #[arg(long)]
    rejoin: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    /// Lets nodes join
    Join,
    /// Reads everything
    Reader,
    /// Reads, and holds leases
    Scheduler,
    /// Also cordons, labels, retires and makes tokens
    Admin,
}

impl From<Role> for v1::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Join => Self::Join,
            Role::Reader => Self::Reader,
            Role::Scheduler => Self::Scheduler,
            Role::Admin => Self::Admin,
        }
    }
}

impl Token {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.output.refuse_hostlist()?;
        match self.action {
            Action::Create(create) => create.execute(client, self.output).await,
            Action::List { all } => {
                let request = ListTokensRequest { all };
                let tokens =
                    client.all(client.trust().list_tokens(request), |part| part.tokens).await?;
                render::print_tokens(self.output, &tokens)
            }
            Action::Revoke { id_or_name } => {
                let request = RevokeTokenRequest { id_or_name };
                let revoked = client.call(client.trust().revoke_token(request)).await?;
                render::print_revoked_token(self.output, &revoked.info.unwrap_or_default())
            }
        }
    }
}

impl Create {
    async fn execute(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let request = CreateTokenRequest {
            role: v1::Role::from(self.role).into(),
            name: self.name.unwrap_or_default(),
            ttl_ms: self.expires,
            host_list: self.host_list.unwrap_or_default(),
            rejoin: self.rejoin,
        };
        let CreateTokenResponse { info, token, server_address } =
            client.call(client.trust().create_token(request)).await?;
        render::print_new_token(output, &info.unwrap_or_default(), &token)?;
        if output.for_people() && self.role == Role::Join {
            tell_how_to_join(client.access(), &server_address, &token);
        }
        Ok(())
    }
}

/// Standard error often goes to a log, so the token is repeated there only in a terminal.
fn tell_how_to_join(access: &Access, public_address: &str, token: &str) {
    let token = if stderr().is_terminal() { token } else { "TOKEN" };
    let local = access.servers().iter().all(ServerUrl::is_local);
    let server = if local && !public_address.is_empty() {
        public_address.to_owned()
    } else {
        access.to_string()
    };
    note("On each node, run:");
    // Every user of a node can read a program's arguments, but not its environment.
    note(&format!("  GPUINV_TOKEN={token} gpuinv-agent run --server {server}"));
    note(
        "Through sudo or ssh, or to keep it out of the shell's history, put the token in a file \
         and give --token-file.",
    );
    if local && public_address.is_empty() {
        note("This server listens on loopback alone; give it --listen 0.0.0.0 for other machines.");
    }
}
