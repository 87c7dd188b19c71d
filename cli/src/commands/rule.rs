//! `gpuinv rule`

use clap::{Args, Subcommand, ValueEnum};
use gpuinv_client::Client;
use gpuinv_model::{text::counted, time::parse_age};
use gpuinv_proto::v1::{AddRuleRequest, Health, ListRulesRequest, RemoveRuleRequest, SiteRule};
use gpuinv_terminal::{Output, escape, print};

use crate::{render, selector_args::Where, user::user};

/// Add, list and remove health rules of your own
#[derive(Args)]
#[command(
    after_help = "Example:\n  gpuinv rule add capped --where 'power_limit < power_limit_default' --for 10m"
)]
pub(super) struct Rule {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    Add(Add),
    /// List them
    #[command(after_help = "Example:\n  gpuinv rule list")]
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Remove one, and close its findings
    #[command(after_help = "Example:\n  gpuinv rule remove capped")]
    Remove {
        /// Its name
        name: String,
    },
}

/// Make what a filter matches a finding
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv rule add hot --where 'temp > 85' --for 10m\n  \
                        gpuinv rule add old_driver --where 'driver < 550' --severity critical")]
struct Add {
    /// A name, which its findings have as their rule
    name: String,
    #[command(flatten)]
    filter: Where,
    /// How long the filter must match
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_age, default_value = "0s")]
    for_ms: i64,
    /// How bad a match is
    #[arg(long, value_enum, ignore_case = true, default_value = "warning")]
    severity: Severity,
}

#[derive(Clone, Copy, ValueEnum)]
enum Severity {
    /// The GPUs stay available, and placement prefers others
    Warning,
    /// The GPUs are not available
    Critical,
}

impl Rule {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        match self.action {
            Action::Add(add) => add.execute(client).await,
            Action::List { output } => {
                output.refuse_hostlist()?;
                let rules = client
                    .all(client.fleet().list_rules(ListRulesRequest {}), |part| part.rules)
                    .await?;
                render::print_rules(output, &rules)
            }
            Action::Remove { name } => {
                let request = RemoveRuleRequest { name: name.clone(), author: user() };
                client.call(client.admin().remove_rule(request)).await?;
                Ok(print(&format!("Removed the rule {}.\n", escape(name.trim())))?)
            }
        }
    }
}

impl Add {
    async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let severity = match self.severity {
            Severity::Warning => Health::Warning,
            Severity::Critical => Health::Critical,
        };
        let rule = SiteRule {
            name: self.name.clone(),
            filter: self.filter.text(),
            for_ms: self.for_ms,
            severity: severity.into(),
            author: user(),
            ..SiteRule::default()
        };
        let added =
            client.call(client.admin().add_rule(AddRuleRequest { rule: Some(rule) })).await?;
        let matches =
            counted(added.match_count as usize, if added.judges_gpus { "GPU" } else { "node" });
        Ok(print(&format!(
            "Added the rule {}. Its filter matches {matches} now.\n",
            self.name.trim()
        ))?)
    }
}
