//! The tokens' hashes, and the certificate authority.

use anyhow::Context;
use gpuinv_proto::{Sha256, v1::TokenInfo};
use prost::Message;

use super::{Store, on_either, transaction::Transaction};

/// The certificate authority, as PEM.
pub(crate) struct Authority {
    pub certificate: String,
    pub key: String,
}

/// How far a server has read the tokens: the store's epoch, and the number of the last change.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct TokenMark(i64, i64);

pub(crate) struct TokenChanges {
    /// The store was restored, so these tokens replace all that were known.
    pub from_the_start: bool,
    pub tokens: Vec<(Sha256, TokenInfo)>,
    pub mark: TokenMark,
}

fn read((hash, data): (Vec<u8>, Vec<u8>)) -> anyhow::Result<(Sha256, TokenInfo)> {
    hash.try_into().ok().zip(TokenInfo::decode(&data[..]).ok()).context("a token is damaged")
}

impl Store {
    pub(crate) async fn tokens_after(&self, known: TokenMark) -> anyhow::Result<TokenChanges> {
        let sql = "SELECT epoch, token_changes FROM head";
        let (epoch, count) =
            on_either!(&self.readers, |pool| sqlx::query_as(sql).fetch_one(pool).await)?;
        let (mark, from_the_start) = (TokenMark(epoch, count), epoch != known.0 || count < known.1);
        let mut rows = Vec::new();
        if mark != known {
            let (sql, after) = (
                "SELECT hash, data FROM tokens WHERE change > $1 AND change <= $2",
                if from_the_start { 0 } else { known.1 },
            );
            rows = on_either!(&self.readers, |pool| sqlx::query_as(sql)
                .bind(after)
                .bind(count)
                .fetch_all(pool)
                .await)?;
        }
        Ok(TokenChanges {
            from_the_start,
            tokens: rows.into_iter().map(read).collect::<Result<_, _>>()?,
            mark,
        })
    }

    /// Shifts a token's creation and expiry times. A revoked token is not changed.
    pub(crate) async fn move_token_times(&self, hash: &Sha256, by_ms: i64) -> anyhow::Result<()> {
        let mut transaction = self.lock().await?;
        if let Some(mut info) = transaction.token(hash).await?.filter(|info| !info.revoked) {
            info.created_ms += by_ms;
            info.expires_ms = info.expires_ms.map(|expires_ms| expires_ms.saturating_add(by_ms));
            transaction.put_token(hash, None, &info).await?;
        }
        Ok(transaction.finish().await?)
    }
}

impl Transaction {
    /// `node` is the name that the token holds, whether or not it is in force.
    pub(crate) async fn put_token(
        &mut self,
        hash: &Sha256,
        node: Option<&str>,
        info: &TokenInfo,
    ) -> sqlx::Result<()> {
        let count = "UPDATE head SET token_changes = token_changes + 1";
        let put = "
            INSERT INTO tokens (hash, node, change, data) VALUES ($1, $2, (SELECT token_changes FROM head), $3)
            ON CONFLICT (hash) DO UPDATE SET node = excluded.node, change = excluded.change, data = excluded.data";
        on_either!(&mut self.inner, |tx| {
            sqlx::query(count).execute(&mut **tx).await?;
            sqlx::query(put)
                .bind(&hash[..])
                .bind(node)
                .bind(info.encode_to_vec())
                .execute(&mut **tx)
                .await
                .map(drop)
        })
    }

    /// Ends a node's credential, and lets another node have its name.
    pub(crate) async fn free_name(&mut self, node: &str) -> anyhow::Result<()> {
        if let Some((hash, info)) = self.token_of_node(node).await? {
            self.put_token(&hash, None, &TokenInfo { revoked: true, ..info }).await?;
        }
        Ok(())
    }

    pub(crate) async fn token_of_node(
        &mut self,
        node: &str,
    ) -> anyhow::Result<Option<(Sha256, TokenInfo)>> {
        let sql = "SELECT hash, data FROM tokens WHERE node = $1";
        on_either!(&mut self.inner, |tx| sqlx::query_as(sql)
            .bind(node)
            .fetch_optional(&mut **tx)
            .await)?
        .map(read)
        .transpose()
    }

    pub(crate) async fn token(&mut self, hash: &Sha256) -> anyhow::Result<Option<TokenInfo>> {
        let sql = "SELECT hash, data FROM tokens WHERE hash = $1";
        let row = on_either!(&mut self.inner, |tx| sqlx::query_as(sql)
            .bind(&hash[..])
            .fetch_optional(&mut **tx)
            .await)?;
        Ok(row.map(read).transpose()?.map(|(_, info)| info))
    }

    pub(crate) async fn authority(&mut self) -> sqlx::Result<Option<Authority>> {
        let sql = "SELECT certificate, key FROM authority";
        let row =
            on_either!(&mut self.inner, |tx| sqlx::query_as(sql).fetch_optional(&mut **tx).await)?;
        Ok(row.map(|(certificate, key)| Authority { certificate, key }))
    }

    pub(crate) async fn put_authority(&mut self, authority: &Authority) -> sqlx::Result<()> {
        let sql = "INSERT INTO authority (id, certificate, key) VALUES (1, $1, $2)";
        on_either!(&mut self.inner, |tx| sqlx::query(sql)
            .bind(&authority.certificate)
            .bind(&authority.key)
            .execute(&mut **tx)
            .await
            .map(drop))
    }
}
