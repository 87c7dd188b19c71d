//! A piece of network that can be cut, stalled and silenced.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Wire {
    #[default]
    Whole,
    /// Bytes wait, and go on when it is whole again.
    Stalled,
    /// Connections are broken with whatever is on its way, and new ones too.
    Cut,
}

#[derive(Default)]
struct Shared {
    state: Mutex<(Wire, Vec<TcpStream>)>,
    changed: Condvar,
    /// How often it has been silenced.
    silenced: AtomicU32,
}

pub(super) struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

impl Proxy {
    pub(super) fn to(target: String) -> Self {
        let (listener, shared) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Shared>::default());
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            shared: Arc::clone(&shared),
        };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                let Some(far) = TcpStream::connect(&target).ok().filter(|_| state.0 != Wire::Cut)
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    to.set_nodelay(true).unwrap();
                    let (from, to, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&shared));
                    thread::spawn(move || carry(from, to, &shared));
                }
                state.1.retain(|stream| stream.peer_addr().is_ok());
                state.1.extend([near, far]);
            }
        });
        proxy
    }

    /// The open connections lose all that is sent on them from now on, even their end. New ones work.
    pub(super) fn silence(&self) {
        self.shared.silenced.fetch_add(1, SeqCst);
    }

    pub(super) fn set(&self, wire: Wire) {
        let mut state = self.shared.state.lock().unwrap();
        state.0 = wire;
        if wire == Wire::Cut {
            state.1.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        }
        self.shared.changed.notify_all();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, shared: &Shared) {
    let (mut buffer, silenced) = ([0; 16 << 10], shared.silenced.load(SeqCst));
    let is_silent = || shared.silenced.load(SeqCst) != silenced;
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        drop(
            shared
                .changed
                .wait_while(shared.state.lock().unwrap(), |state| state.0 == Wire::Stalled),
        );
        if !is_silent() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    if !is_silent() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
