//! Which agent is connected under each node's name on this server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use gpuinv_proto::v1::Hello;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// An agent that loses its connection is back well within this.
const RECONNECT_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Default)]
pub(super) struct Sessions(Arc<Mutex<Agents>>);

type Agents = HashMap<String, ConnectedAgent>;

struct ConnectedAgent {
    run: u64,
    installation: u64,
    /// Cancelling this ends the agent's connection.
    ended: Arc<CancellationToken>,
    /// The last rival run for which this agent was disconnected, and then reconnected.
    outlived: Option<u64>,
}

/// Dropping it frees the node's name.
pub(super) struct Session {
    sessions: Sessions,
    pub node: String,
    /// Cancelled when the same agent has connected again, or the server stops.
    pub ended: Arc<CancellationToken>,
}

impl Sessions {
    fn all(&self) -> MutexGuard<'_, Agents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count(&self) -> usize {
        self.all().len()
    }

    pub(super) fn has(&self, node: &str) -> bool {
        self.all().contains_key(node)
    }

    /// `None` while another run has the name: two machines must never be merged into one.
    ///
    /// After a reboot the old connection may look open for long. So if the same installation has it, it is
    /// closed, and the newcomer gets the name unless the old run connects again.
    pub(super) async fn open(
        &self,
        hello: &Hello,
        stopping: &CancellationToken,
    ) -> Option<Session> {
        if self.close_if_suspect(hello) {
            sleep(RECONNECT_WAIT).await;
            if let Some(agent) =
                self.all().get_mut(&hello.node).filter(|agent| agent.run != hello.run)
            {
                agent.outlived = Some(hello.run);
            }
        }
        let mut all = self.all();
        match all.get(&hello.node) {
            Some(agent) if agent.run != hello.run => return None,
            Some(earlier) => earlier.ended.cancel(),
            None => {}
        }
        let ended = Arc::new(stopping.child_token());
        let agent = ConnectedAgent {
            run: hello.run,
            installation: hello.installation,
            ended: Arc::clone(&ended),
            outlived: None,
        };
        all.insert(hello.node.clone(), agent);
        Some(Session { sessions: self.clone(), node: hello.node.clone(), ended })
    }

    fn close_if_suspect(&self, hello: &Hello) -> bool {
        let mut all = self.all();
        let is_suspect = all.get(&hello.node).is_some_and(|agent| {
            let is_same = hello.installation != 0 && hello.installation == agent.installation;
            is_same && agent.run != hello.run && agent.outlived != Some(hello.run)
        });
        if is_suspect && let Some(agent) = all.remove(&hello.node) {
            agent.ended.cancel();
        }
        is_suspect
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut all = self.sessions.all();
        if all.get(&self.node).is_some_and(|agent| Arc::ptr_eq(&agent.ended, &self.ended)) {
            all.remove(&self.node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn open(sessions: &Sessions, run: u64, installation: u64) -> Option<Session> {
        let hello = Hello { node: "n".into(), run, installation, ..Hello::default() };
        sessions.open(&hello, &CancellationToken::new()).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_is_one_runs_until_its_last_connection_ends() {
        let sessions = Sessions::default();
        let first = open(&sessions, 1, 7).await.unwrap();
        let again = open(&sessions, 1, 7).await.unwrap();
        assert!(first.ended.is_cancelled());
        drop(first);
        assert!(open(&sessions, 2, 8).await.is_none());
        drop(again);
        assert!(open(&sessions, 2, 8).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reboot_takes_over_a_dead_connection_and_a_copy_disturbs_a_live_one_only_once() {
        let sessions = Sessions::default();
        let dead = open(&sessions, 1, 7).await.unwrap();
        let start = tokio::time::Instant::now();
        let rebooted = open(&sessions, 2, 7).await.unwrap();
        assert_eq!(start.elapsed(), RECONNECT_WAIT);
        assert!(dead.ended.is_cancelled());
        let reconnect = async {
            rebooted.ended.cancelled().await;
            open(&sessions, 2, 7).await.unwrap()
        };
        let (copy, alive) = tokio::join!(open(&sessions, 3, 7), reconnect);
        assert!(copy.is_none() && open(&sessions, 3, 7).await.is_none());
        assert!(!alive.ended.is_cancelled());
    }
}
