//! Reads the connections of agents in rounds. A tick that is read alone finds the processor's caches
//! cold, and costs far more than one of many.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::{runtime::Handle, time::sleep};

/// Small beside the wait for a commit, and beside what an agent's clock may be off by.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Coalescer {
    /// Those that have something to read.
    waiting: Arc<Mutex<Vec<Arc<Turn>>>>,
    runtime: Handle,
}

/// Stands between one connection and the task that reads it.
pub(crate) struct Turn {
    rounds: Coalescer,
    can_wait: AtomicBool,
    reader: AtomicWaker,
}

impl Coalescer {
    pub(crate) fn new() -> Self {
        Self { waiting: Arc::default(), runtime: Handle::current() }
    }

    /// It does not wait until it is told that it can.
    pub(crate) fn turn(&self) -> Arc<Turn> {
        Arc::new(Turn { rounds: self.clone(), can_wait: false.into(), reader: AtomicWaker::new() })
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Arc<Turn>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, turn: Arc<Turn>) {
        let mut waiting = self.waiting();
        waiting.push(turn);
        if waiting.len() == 1 {
            drop(waiting);
            self.runtime.spawn(self.clone().next_round());
        }
    }

    async fn next_round(self) {
        sleep(PAUSE).await;
        let waiting = std::mem::take(&mut *self.waiting());
        waiting.iter().for_each(|turn| turn.reader.wake());
    }
}

impl Turn {
    pub(crate) fn set_can_wait(&self, can_wait: bool) {
        self.can_wait.store(can_wait, Relaxed);
    }

    /// What to poll the connection with, in place of the reader's own waker.
    pub(crate) fn waker(self: &Arc<Self>, reader: &Context) -> Waker {
        self.reader.register(reader.waker());
        Arc::clone(self).into()
    }
}

impl Wake for Turn {
    fn wake(self: Arc<Self>) {
        match self.can_wait.load(Relaxed) {
            true => self.rounds.join(Arc::clone(&self)),
            false => self.reader.wake(),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    struct Reader(Semaphore);

    impl Wake for Reader {
        fn wake(self: Arc<Self>) {
            self.0.add_permits(1);
        }
    }

    #[tokio::test]
    async fn only_a_connection_that_can_wait_is_read_in_the_next_round() {
        let (turn, reader) = (Coalescer::new().turn(), Arc::new(Reader(Semaphore::new(0))));
        let own = Waker::from(Arc::clone(&reader));
        for can_wait in [false, true, true, false] {
            turn.set_can_wait(can_wait);
            turn.waker(&Context::from_waker(&own)).wake();
            assert_eq!(reader.0.available_permits(), usize::from(!can_wait));
            reader.0.acquire().await.unwrap().forget();
        }
    }
}
