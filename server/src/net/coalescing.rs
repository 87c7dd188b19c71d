//! Read coalescing: reads many agents' connections together. A tick that is read alone finds the CPU caches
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

/// The longest delay of a read. It is small compared with the group commit interval and the allowed clock skew.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Coalescer {
    /// The connections that have data to read.
    waiting: Arc<Mutex<Vec<Arc<ReadDelay>>>>,
    runtime: Handle,
}

/// Delays the wake-ups of the task that reads one connection.
pub(crate) struct ReadDelay {
    coalescer: Coalescer,
    can_wait: AtomicBool,
    reader: AtomicWaker,
}

impl Coalescer {
    pub(crate) fn new() -> Self {
        Self { waiting: Arc::default(), runtime: Handle::current() }
    }

    /// New connections are read at once; coalescing starts after `set_can_wait(true)`.
    pub(crate) fn register(&self) -> Arc<ReadDelay> {
        Arc::new(ReadDelay {
            coalescer: self.clone(),
            can_wait: false.into(),
            reader: AtomicWaker::new(),
        })
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Arc<ReadDelay>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self, read_delay: Arc<ReadDelay>) {
        let mut waiting = self.waiting();
        waiting.push(read_delay);
        if waiting.len() == 1 {
            drop(waiting);
            self.runtime.spawn(self.clone().next_round());
        }
    }

    async fn next_round(self) {
        sleep(PAUSE).await;
        let waiting = std::mem::take(&mut *self.waiting());
        waiting.iter().for_each(|read_delay| read_delay.reader.wake());
    }
}

impl ReadDelay {
    pub(crate) fn set_can_wait(&self, can_wait: bool) {
        self.can_wait.store(can_wait, Relaxed);
    }

    /// The waker to poll the connection with, in place of the reader's own waker.
    pub(crate) fn waker(self: &Arc<Self>, reader: &Context) -> Waker {
        self.reader.register(reader.waker());
        Arc::clone(self).into()
    }
}

impl Wake for ReadDelay {
    fn wake(self: Arc<Self>) {
        match self.can_wait.load(Relaxed) {
            true => self.coalescer.join(Arc::clone(&self)),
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
        let (read_delay, reader) =
            (Coalescer::new().register(), Arc::new(Reader(Semaphore::new(0))));
        let own = Waker::from(Arc::clone(&reader));
        for can_wait in [false, true, true, false] {
            read_delay.set_can_wait(can_wait);
            read_delay.waker(&Context::from_waker(&own)).wake();
            assert_eq!(reader.0.available_permits(), usize::from(!can_wait));
            reader.0.acquire().await.unwrap().forget();
        }
    }
}
