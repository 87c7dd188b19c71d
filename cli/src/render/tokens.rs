//! Tokens as text and tables.

use gpuinv_model::Value;
use gpuinv_proto::v1::TokenInfo;
use gpuinv_terminal::Output;

use super::tables::{table_of, table_or};

/// The text format prints only the token, so that it can be redirected to a file.
pub(crate) fn print_new_token(output: Output, info: &TokenInfo, token: &str) -> anyhow::Result<()> {
    output.record(token, record(info).with("token", token.into()))
}

pub(crate) fn print_revoked_token(output: Output, info: &TokenInfo) -> anyhow::Result<()> {
    output.record(&format!("Revoked {} ({}).", info.id, info.name), record(info))
}

pub(crate) fn print_tokens(output: Output, tokens: &[TokenInfo]) -> anyhow::Result<()> {
    table_or(output, table_of(tokens, record), "No tokens.")
}

fn record(token: &TokenInfo) -> Value {
    Value::record([
        ("id", (&token.id).into()),
        ("name", (&token.name).into()),
        ("role", token.role().name().into()),
        ("hosts", Some(&token.host_list).filter(|list| !list.is_empty()).into()),
        ("rejoin", token.rejoin.into()),
        ("created", Value::Time(token.created_ms)),
        ("expires", Value::time(token.expires_ms)),
        ("revoked", token.revoked.into()),
    ])
}
