//! The tokens, in memory. Each server refreshes them from the store once a second.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpuinv_proto::{Sha256, Token, v1::TokenInfo};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    store::{Store, TokenMark},
};

const REFRESH_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Keyring {
    store: Store,
    clock: Clock,
    known: Arc<Mutex<Known>>,
    /// Lets one refresh run at a time, so that an older reading never follows a newer.
    refreshing: Arc<tokio::sync::Mutex<TokenMark>>,
    /// Tokens that expire, each with the sum of the clock's leaps that its times include.
    made_here: Arc<tokio::sync::Mutex<Vec<(Sha256, i64)>>>,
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
    clock: Clock,
}

impl Key {
    pub(crate) fn is_in_force(&self) -> bool {
        let TokenInfo { revoked, expires_ms, steady_expires_ms, .. } = *self.info;
        let has_had_its_length =
            steady_expires_ms.is_some_and(|end_ms| self.clock.steady_ms() >= Some(end_ms));
        !revoked
            && !has_had_its_length
            && expires_ms.is_none_or(|end_ms| self.clock.now_ms() < end_ms)
    }
}

/// Gives a new token its id and time, and a name if it has none.
pub(crate) fn issue(hash: &Sha256, info: TokenInfo, now_ms: i64) -> TokenInfo {
    let id: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    let name =
        if info.name.is_empty() { format!("{}-{id}", info.role().name()) } else { info.name };
    TokenInfo { id, name, created_ms: now_ms, ..info }
}

impl Keyring {
    pub(crate) async fn load(store: Store, clock: Clock) -> anyhow::Result<Self> {
        let keyring = Self {
            store,
            clock,
            known: Arc::default(),
            refreshing: Arc::default(),
            made_here: Arc::default(),
        };
        keyring.refresh().await?;
        Ok(keyring)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, info: TokenInfo) -> Key {
        Key { info: info.into(), ended: CancellationToken::new(), clock: self.clock.clone() }
    }

    pub(crate) fn admit_locally(&self, token: &Token, info: TokenInfo) {
        let key = self.key(issue(&token.hash(), info, self.clock.now_ms()));
        self.known().local.insert(token.hash(), key);
    }

    /// Checks the store before it returns `None`, since another server may have just made the token.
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
        let mut replaced =
            if changes.from_the_start { std::mem::take(stored) } else { HashMap::new() };
        for (hash, info) in changes.tokens {
            let mut key = self.key(info);
            // The calls of a token that is still valid continue.
            if let Some(old) = stored.remove(&hash).or_else(|| replaced.remove(&hash)) {
                if key.is_in_force() { key.ended = old.ended } else { old.ended.cancel() }
            }
            stored.insert(hash, key);
        }
        replaced.values().for_each(|key| key.ended.cancel());
        *mark = changes.mark;
        Ok(())
    }

    /// A leap forward must not end the tokens that were made while the clock was behind. Steady time still ends them.
    async fn follow_leaps(&self) -> anyhow::Result<()> {
        let leapt_ms = self.clock.leapt_ms();
        let mut made = self.made_here.lock().await;
        for (hash, dated_ms) in made.iter_mut().filter(|(_, dated_ms)| *dated_ms < leapt_ms) {
            self.store.move_token_times(hash, leapt_ms - *dated_ms).await?;
            *dated_ms = leapt_ms;
        }
        Ok(())
    }

    /// Notes a token with an expiry that this server has just made.
    pub(crate) async fn note_made(&self, hash: Sha256) {
        self.made_here.lock().await.push((hash, self.clock.leapt_ms()));
    }

    pub(crate) async fn follow_store(self) {
        loop {
            sleep(REFRESH_EVERY).await;
            // A failure is tried again in the next round.
            let _ = tokio::time::timeout(5 * REFRESH_EVERY, self.follow_leaps()).await;
            for key in self.known().stored.values_mut().filter(|key| !key.is_in_force()) {
                // The clock may be wrong, and the token in force again once it is put right.
                std::mem::take(&mut key.ended).cancel();
            }
            // While the database is down, the tokens that are known stay in force.
            let _ = tokio::time::timeout(5 * REFRESH_EVERY, self.refresh()).await;
        }
    }
}
