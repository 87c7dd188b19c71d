//! `gpuinv token`, `login` and `ca`

use std::io::{BufRead, IsTerminal, Read, stdin};

use anyhow::{anyhow, ensure};
use clap::{Args, Subcommand, ValueEnum};
use gpuinv_model::{Table, Value};
use gpuinv_proto::{
    Access, ServerUrl, Token,
    v1::{
        self, CreateTokenRequest, IdentifyRequest, ListTokensRequest, RevokeTokenRequest, TokenInfo,
    },
};
use gpuinv_terminal::{Output, escape, print, program::note};

use crate::{
    client::Client,
    picking::parse_millis,
    render,
    whereto::{Whereto, save_login},
};

/// Make, list and revoke tokens
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv token create --role join")]
pub(super) struct Tokens {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new token. It cannot be shown again
    #[command(after_help = "Examples:\n  gpuinv token create --role join --expires 7d\n  \
                            gpuinv token create --role scheduler --name slurm")]
    Create {
        #[arg(long, value_enum, ignore_case = true)]
        role: Role,
        /// Who uses it; history and leases go under this name
        #[arg(long)]
        name: Option<String>,
        /// End it after this long
        #[arg(long, visible_alias = "ttl", value_name = "DURATION", value_parser = parse_millis)]
        expires: Option<i64>,
        /// Let only these nodes join, also in place of earlier installations
        #[arg(long, value_name = "NODES")]
        node: Option<String>,
        /// For diskless nodes: let any node that is not connected join again
        #[arg(long)]
        rejoin: bool,
    },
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
        #[arg(value_name = "ID")]
        which: String,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    /// Lets nodes join
    Join,
    /// Reads everything
    Reader,
    /// Reads, and holds leases
    Scheduler,
    /// Does everything
    Admin,
}

/// Save a server and a token for this user's later commands
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv login head.example.org < reader.token")]
pub(super) struct Login {
    /// The server; use commas for several. Without --token, the token is read from standard input
    #[arg(value_name = "URL", value_delimiter = ',')]
    addresses: Vec<ServerUrl>,
}

/// Print the certificate of the store's authority, for clients other than gpuinv's own
#[derive(Args)]
#[command(after_help = "Example:\n  gpuinv ca > gpuinv-ca.pem")]
pub(super) struct Ca {}

fn record(token: &TokenInfo) -> Value {
    Value::record([
        ("id", (&token.id).into()),
        ("name", (&token.name).into()),
        ("role", token.role().name().into()),
        ("nodes", Some(&token.host_list).filter(|nodes| !nodes.is_empty()).into()),
        ("rejoin", token.rejoin.into()),
        ("created", Value::Time(token.created_ms)),
        ("expires", Value::time(token.expires_ms)),
        ("revoked", token.revoked.into()),
    ])
}

impl Tokens {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let mut trust = client.trust();
        match self.action {
            Action::Create { role, name, expires, node, rejoin } => {
                let roles = [
                    (Role::Join, v1::Role::Join),
                    (Role::Reader, v1::Role::Reader),
                    (Role::Scheduler, v1::Role::Scheduler),
                    (Role::Admin, v1::Role::Admin),
                ];
                let role = roles
                    .into_iter()
                    .find(|pair| pair.0 == role)
                    .map(|pair| pair.1)
                    .unwrap_or_default();
                let (name, nodes) = (name.unwrap_or_default(), node.unwrap_or_default());
                let made = client
                    .call(trust.create_token(CreateTokenRequest {
                        role: role.into(),
                        name,
                        ttl_ms: expires,
                        host_list: nodes,
                        rejoin,
                    }))
                    .await?;
                let record = || {
                    record(&made.info.clone().unwrap_or_default())
                        .with("token", (&made.token).into())
                };
                self.output.document(
                    || format!("{}\n", escape(&made.token)),
                    record,
                    || Table::of_records([record()]),
                )?;
                if self.output.for_people() && role == v1::Role::Join {
                    tell_how_to_join(client, &made.server_address, &made.token);
                }
                Ok(())
            }
            Action::List { all } => {
                let tokens = client
                    .all(trust.list_tokens(ListTokensRequest { all }), |part| part.tokens)
                    .await?;
                render::table_or(self.output, render::records(&tokens, record), "No tokens.")
            }
            Action::Revoke { which } => {
                let info = client
                    .call(trust.revoke_token(RevokeTokenRequest { id_or_name: which }))
                    .await?
                    .info
                    .unwrap_or_default();
                let text =
                    || format!("Revoked {}.\n", escape(&format!("{} ({})", info.id, info.name)));
                self.output.document(text, || record(&info), || Table::of_records([record(&info)]))
            }
        }
    }
}

/// Standard error often goes to a log, so the token is repeated there only in a terminal.
fn tell_how_to_join(client: &Client, public_address: &str, token: &str) {
    let token = if std::io::stderr().is_terminal() { token } else { "TOKEN" };
    let local = client.access().servers().iter().all(ServerUrl::is_local);
    let server = if local && !public_address.is_empty() {
        public_address.to_owned()
    } else {
        client.access().to_string()
    };
    note("On each node, run:");
    note(&format!("  gpuinv-agent run --server {server} --token {token}"));
    if local && public_address.is_empty() {
        note("This server listens on loopback alone; give it --listen 0.0.0.0 for other machines.");
    }
}

impl Login {
    pub(super) async fn execute(self, whereto: &Whereto) -> anyhow::Result<()> {
        let servers =
            if self.addresses.is_empty() { whereto.servers.clone() } else { self.addresses };
        ensure!(!servers.is_empty(), "name the server, as in: gpuinv login head.example.org");
        let token = match whereto.token.read()? {
            Some(token) => Some(token),
            None => ask_for_token()?,
        };
        let client = Client::connect(vec![Access::new(servers, token)]).await?;
        let caller = client.call(client.trust().identify(IdentifyRequest {})).await?.token;
        let caller = caller
            .map(|token| format!(" as {} ({})", token.name, token.role().name()))
            .unwrap_or_default();
        let line = format!(
            "Logged in to {}{caller}; saved in {}.",
            client.access(),
            save_login(client.access())?.display()
        );
        Ok(print(&format!("{}\n", escape(&line)))?)
    }
}

fn ask_for_token() -> anyhow::Result<Option<Token>> {
    if stdin().is_terminal() {
        note("Paste the token, or press Enter for a server that needs none:");
    }
    let mut line = String::new();
    stdin().lock().take(4096).read_line(&mut line)?;
    Some(line.trim())
        .filter(|line| !line.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(|why| anyhow!("that is {why}"))
}

impl Ca {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let pem = client.call(client.trust().identify(IdentifyRequest {})).await?.ca_pem;
        ensure!(
            !pem.is_empty(),
            "this server has an operator's certificate, or runs with --insecure, so it uses no authority of its own"
        );
        Ok(print(&pem.lines().map(|line| format!("{}\n", escape(line))).collect::<String>())?)
    }
}
