//! Limits the open connections, so that agents always get in.
//!
//! A new connection is anonymous until it shows a token. When there is no room, the oldest anonymous
//! one is closed, but only once it has had time for a handshake. Newcomers wait in the kernel's
//! backlog meanwhile, so a fleet that connects at once does not evict itself.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::auth::middleware::CallLimit;

const MAX_ANONYMOUS: usize = 1024;
/// Near the open-file limit, clients are closed to keep room for this many new connections.
const MIN_ANONYMOUS: usize = 64;
/// The time for a handshake grows with the number under way, since they share the processor.
const GRACE_PER_CONNECTION: Duration = Duration::from_millis(2);
const MIN_GRACE: Duration = Duration::from_millis(250);
/// File descriptors kept for the database, the webhook and logs.
const RESERVED_FILES: u64 = 64;
const MAX_HEALTH_CALLS: usize = 8;

/// What a connection has shown itself to be. Earlier kinds are closed first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Anonymous,
    Client,
    Agent,
}

pub(crate) struct Connections {
    capacity: usize,
    open: Mutex<Open>,
    room_made: Notify,
}

#[derive(Default)]
struct Open {
    /// Includes agents, and evicted connections whose sockets are not closed yet.
    count: usize,
    last_id: u64,
    /// By id, and so oldest first.
    anonymous: BTreeMap<u64, (Instant, CancellationToken)>,
    clients: BTreeMap<u64, CancellationToken>,
}

pub(crate) struct Connection {
    all: Arc<Connections>,
    id: u64,
    pub(crate) evicted: CancellationToken,
    /// gRPC's health check needs no token, and its watches stay open.
    pub(crate) health_calls: Arc<CallLimit>,
}

/// Counts a connection as open until it is dropped.
pub(crate) struct Admitted(pub Arc<Connection>);

impl Connections {
    /// `max_files` is `None` if there is no open-file limit.
    pub(crate) fn new(max_files: Option<u64>) -> Arc<Self> {
        let capacity = |files: u64| (files - RESERVED_FILES.min(files / 2)) as usize;
        Arc::new(Self {
            capacity: max_files.map_or(usize::MAX, capacity),
            open: Mutex::default(),
            room_made: Notify::new(),
        })
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until there is room for one more.
    pub(crate) async fn admit(self: &Arc<Self>) -> Admitted {
        loop {
            let room_made = self.room_made.notified();
            match self.try_admit(Instant::now()) {
                Ok(admitted) => return admitted,
                Err(wait) => drop(timeout(wait, room_made).await),
            }
        }
    }

    /// If there is no room, evicts a connection where allowed, and returns how long to wait.
    fn try_admit(self: &Arc<Self>, now: Instant) -> Result<Admitted, Duration> {
        let mut open = self.open();
        if open.count >= self.capacity || open.anonymous.len() >= MAX_ANONYMOUS {
            return Err(open.evict(now));
        }
        let (id, evicted) = (open.last_id + 1, CancellationToken::new());
        open.last_id = id;
        open.count += 1;
        open.anonymous.insert(id, (now, evicted.clone()));
        let health_calls = CallLimit::new(MAX_HEALTH_CALLS, "health checks on this connection");
        Ok(Admitted(Arc::new(Connection { all: Arc::clone(self), id, evicted, health_calls })))
    }

    pub(super) async fn wait_until_closed(&self) {
        loop {
            let room_made = self.room_made.notified();
            if self.open().count == 0 {
                return;
            }
            room_made.await;
        }
    }
}

impl Open {
    fn evict(&mut self, now: Instant) -> Duration {
        let anonymous = self.anonymous.len();
        let grace = MIN_GRACE.max(GRACE_PER_CONNECTION * anonymous as u32);
        let oldest = self.anonymous.first_entry();
        let grace_left = oldest.as_ref().map(|oldest| (oldest.get().0 + grace) - now);
        if let Some(oldest) = oldest.filter(|_| grace_left == Some(Duration::ZERO)) {
            oldest.remove().1.cancel();
            return MIN_GRACE;
        }
        if anonymous < MIN_ANONYMOUS {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                warn!("{} connections fill the open-file limit; raise it (ulimit -Hn)", self.count);
            });
            if let Some((_, client)) = self.clients.pop_first() {
                client.cancel();
            }
        }
        grace_left.unwrap_or(MIN_GRACE)
    }
}

impl Connection {
    /// A connection never goes back to an earlier kind.
    pub(crate) fn promote(&self, kind: Kind) {
        let mut open = self.all.open();
        if kind > Kind::Anonymous && open.anonymous.remove(&self.id).is_some() {
            open.clients.insert(self.id, self.evicted.clone());
            self.all.room_made.notify_waiters();
        }
        if kind == Kind::Agent {
            open.clients.remove(&self.id);
        }
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.all.open().anonymous.contains_key(&self.id)
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let Connection { all, id, .. } = &*self.0;
        let mut open = all.open();
        open.count -= 1;
        open.anonymous.remove(id);
        open.clients.remove(id);
        all.room_made.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: Duration = Duration::from_secs(10);

    fn admit(all: &Arc<Connections>, count: usize, kind: Kind, now: Instant) -> Vec<Admitted> {
        let admitted: Vec<_> = (0..count).map(|_| all.try_admit(now).unwrap()).collect();
        admitted.iter().for_each(|admitted| admitted.0.promote(kind));
        admitted
    }

    fn evicted(admitted: &[Admitted]) -> Vec<usize> {
        (0..admitted.len()).filter(|&at| admitted[at].0.evicted.is_cancelled()).collect()
    }

    #[test]
    fn a_fleet_that_connects_at_once_waits_and_does_not_evict_itself() {
        let (all, now) = (Connections::new(None), Instant::now());
        let first = admit(&all, MAX_ANONYMOUS, Kind::Anonymous, now);
        assert!(all.try_admit(now + Duration::from_secs(2)).is_err());
        first[7].0.promote(Kind::Agent);
        assert!(all.try_admit(now).is_ok());
        assert_eq!(evicted(&first), [0; 0]);
    }

    #[test]
    fn the_oldest_anonymous_connection_makes_room_once_its_grace_is_over() {
        let (all, now) = (Connections::new(Some(1024)), Instant::now());
        let clients = admit(&all, 10, Kind::Client, now);
        let mut anonymous = admit(&all, 950, Kind::Anonymous, now);
        assert!(all.try_admit(now + LATER).is_err());
        assert_eq!((evicted(&clients), evicted(&anonymous)), (vec![], vec![0]));
        anonymous.remove(0);
        assert!(all.try_admit(now + LATER).is_ok());
    }

    #[test]
    fn at_the_open_file_limit_clients_make_room_and_agents_never_do() {
        let (all, now) = (Connections::new(Some(1024)), Instant::now());
        let agents = admit(&all, 958, Kind::Agent, now);
        agents[0].0.promote(Kind::Client);
        let clients = admit(&all, 2, Kind::Client, now);
        for wanted in [&[0][..], &[0, 1], &[0, 1]] {
            assert!(all.try_admit(now + LATER).is_err());
            assert_eq!(evicted(&clients), wanted);
        }
        assert_eq!(evicted(&agents), [0; 0]);
    }
}
