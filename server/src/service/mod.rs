//! Each read and write of the API, once, independent of any transport.
//!
//! A call is a method of [`Service`]. It takes the `Caller` and the request message, and returns a message,
//! a stream of parts, or a [`RequestError`]. The auth middleware has already checked the caller's role.

mod admin;
mod agent;
mod assets;
mod events;
mod findings;
mod fleet;
mod history;
mod jobs;
mod join;
mod parts;
mod periods;
mod samples;
mod scheduler;
mod sessions;
mod standing;
mod tokens;
mod watch;

use std::sync::Arc;

pub(crate) use agent::AgentConnection;
pub(crate) use parts::{Answer, Lane, PART_BYTES, Parts, Sink};
pub(crate) use scheduler::is_owned_by;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    auth::Auth,
    error::RequestError,
    policy::Policy,
    state::Draft,
    store::{
        Store,
        writer::{Unavailable, Urgency, Writer},
    },
};

#[derive(Clone)]
pub(crate) struct Service {
    pub store: Store,
    pub writer: Writer,
    /// `None` with `--insecure`.
    pub auth: Option<Auth>,
    pub stopping: CancellationToken,
    pub policy: Arc<Policy>,
    sessions: sessions::Sessions,
    /// Joins queue here, and not for the database, where thousands of them would starve the ticks.
    join_lock: Arc<Mutex<()>>,
    /// One permit for each agent that may send a backlog now.
    backlogs: Arc<Semaphore>,
    reads: parts::Reads,
    waiters: scheduler::Waiters,
    asset_turns: assets::Turns,
}

impl Service {
    pub(crate) fn new(
        store: Store,
        writer: Writer,
        policy: Arc<Policy>,
        auth: Option<Auth>,
    ) -> Self {
        let (sessions, stopping, join_lock, reads, waiters) = Default::default();
        let backlogs = Arc::new(Semaphore::new(agent::MAX_CONCURRENT_BACKLOGS));
        Self {
            store,
            writer,
            auth,
            stopping,
            policy,
            sessions,
            join_lock,
            backlogs,
            reads,
            waiters,
            asset_turns: assets::Turns::default(),
        }
    }

    /// The server's time, which is not always this machine's.
    pub(crate) fn now_ms(&self) -> i64 {
        self.writer.clock.now_ms()
    }

    pub(crate) fn connected_agents(&self) -> usize {
        self.sessions.count()
    }

    /// Runs one of the functions in `ops`, and resolves once its change is committed.
    async fn apply<Q: Send + 'static, T: Send + 'static>(
        &self,
        operation: fn(&mut Draft, Q) -> Result<T, RequestError>,
        request: Q,
    ) -> Result<T, RequestError> {
        self.writer.write(Urgency::Now, move |draft| operation(draft, request)).await?
    }
}

impl From<Unavailable> for RequestError {
    fn from(error: Unavailable) -> Self {
        Self::Unavailable(error.to_string())
    }
}

fn unreadable(error: impl Into<anyhow::Error>) -> RequestError {
    RequestError::Unavailable(format!(
        "the server cannot read its database: {}",
        error.into().root_cause()
    ))
}

fn unwritable(error: anyhow::Error) -> RequestError {
    RequestError::Unavailable(format!(
        "the server cannot write to its database: {}",
        error.root_cause()
    ))
}
