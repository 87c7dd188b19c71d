//! The tokens, in memory. The store has the truth, and every server follows it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpuinv_model::time::now_ms;
use gpuinv_proto::{Sha256, Token, v1::TokenInfo};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::store::{Store, TokenMark};

const REFRESH_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Keyring {
    store: Store,
    known: Arc<Mutex<Known>>,
    /// Lets one refresh run at a time, so that an older reading never follows a newer.
    refreshing: Arc<tokio::sync::Mutex<TokenMark>>,
}

#[derive(Default)]
struct Known {
    stored: HashMap<Sha256, Key>,
    /// Tokens that last as long as this process.
    local: HashMap<Sha256, Key>,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub info: Arc<TokenInfo>,
    /// Cancelled when the token is revoked or has expired.
    pub ended: CancellationToken,
}

impl Key {
    pub(crate) fn is_in_force(&self) -> bool {
        !self.info.revoked && self.info.expires_ms.is_none_or(|expires_ms| now_ms() < expires_ms)
    }
}

/// Gives a new token its id and time, and a name if it has none.
pub(crate) fn issue(hash: &Sha256, info: TokenInfo) -> TokenInfo {
    let id: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    let name =
        if info.name.is_empty() { format!("{}-{id}", info.role().name()) } else { info.name };
    TokenInfo { id, name, created_ms: now_ms(), ..info }
}

impl Keyring {
    pub(crate) async fn load(store: Store) -> anyhow::Result<Self> {
        let keyring = Self { store, known: Arc::default(), refreshing: Arc::default() };
        keyring.refresh().await?;
        Ok(keyring)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn admit_locally(&self, token: &Token, info: TokenInfo) {
        let key = Key { info: issue(&token.hash(), info).into(), ended: CancellationToken::new() };
        self.known().local.insert(token.hash(), key);
    }

    /// `None` is certain: a token that another server has just made is looked for in the store.
    pub(super) async fn find(&self, token: &Token) -> anyhow::Result<Option<Key>> {
        let hash = token.hash();
        let look = || {
            let known = self.known();
            known.stored.get(&hash).or(known.local.get(&hash)).cloned()
        };
        if look().is_none() {
            self.refresh().await?;
        }
        Ok(look())
    }

    pub(crate) fn all(&self) -> Vec<(Sha256, Key)> {
        let mut all: Vec<_> =
            self.known().stored.iter().map(|(hash, key)| (*hash, key.clone())).collect();
        all.sort_by_key(|(hash, key)| (key.info.created_ms, *hash));
        all
    }

    pub(crate) async fn refresh(&self) -> anyhow::Result<()> {
        let mut mark = self.refreshing.lock().await;
        let changes = self.store.tokens_after(*mark).await?;
        let stored = &mut self.known().stored;
        if changes.from_the_start {
            stored.drain().for_each(|(_, key)| key.ended.cancel());
        }
        for (hash, info) in changes.tokens {
            let key = Key { info: info.into(), ended: CancellationToken::new() };
            // A token changes only by ending.
            stored.insert(hash, key).into_iter().for_each(|old| old.ended.cancel());
        }
        *mark = changes.mark;
        Ok(())
    }

    pub(crate) async fn follow_store(self) {
        loop {
            sleep(REFRESH_EVERY).await;
            self.known()
                .stored
                .values()
                .filter(|key| !key.is_in_force())
                .for_each(|key| key.ended.cancel());
            // While the database is down, the tokens that are known stay in force.
            let _ = tokio::time::timeout(5 * REFRESH_EVERY, self.refresh()).await;
        }
    }
}
