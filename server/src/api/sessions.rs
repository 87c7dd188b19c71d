//! Which agent speaks for each node on this server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub(super) struct Sessions(Arc<Mutex<Speakers>>);

/// For each node, the run that speaks for it and what ends its connection.
type Speakers = HashMap<String, (u64, Arc<CancellationToken>)>;

/// Dropping it frees the node's name.
pub(super) struct Session {
    sessions: Sessions,
    pub node: String,
    /// Cancelled when the same agent has connected again, or the server stops.
    pub ended: Arc<CancellationToken>,
}

impl Sessions {
    fn all(&self) -> MutexGuard<'_, Speakers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count(&self) -> usize {
        self.all().len()
    }

    pub(super) fn has(&self, node: &str) -> bool {
        self.all().contains_key(node)
    }

    /// `None` while another run has the name: two machines must never be merged into one.
    pub(super) fn open(
        &self,
        node: &str,
        run: u64,
        stopping: &CancellationToken,
    ) -> Option<Session> {
        let mut all = self.all();
        match all.get(node) {
            Some((other_run, _)) if *other_run != run => return None,
            Some((_, earlier)) => earlier.cancel(),
            None => {}
        }
        let ended = Arc::new(stopping.child_token());
        all.insert(node.to_owned(), (run, Arc::clone(&ended)));
        Some(Session { sessions: self.clone(), node: node.to_owned(), ended })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut all = self.sessions.all();
        if all.get(&self.node).is_some_and(|(_, ended)| Arc::ptr_eq(ended, &self.ended)) {
            all.remove(&self.node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_runs_until_its_last_connection_ends() {
        let (sessions, stopping) = (Sessions::default(), CancellationToken::new());
        let first = sessions.open("n", 1, &stopping).unwrap();
        let again = sessions.open("n", 1, &stopping).unwrap();
        assert!(first.ended.is_cancelled());
        drop(first);
        assert!(sessions.open("n", 2, &stopping).is_none());
        drop(again);
        assert!(sessions.open("n", 2, &stopping).is_some());
    }
}
