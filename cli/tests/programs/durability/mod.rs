//! Nothing lost and nothing twice: through faults, backups and several servers.

mod backups;
mod clocks;
mod failover;
mod faults;
mod grace;
mod limits;
mod outages;
mod pooler;
mod proxy;
mod several_servers;
mod spool;

use std::fs;

use gpuinv_drivers::WallClock;

use crate::support::{Running, Site, program};

/// Room for a server's log, and for no commit.
const FULL_DISK: Option<u64> = Some(16 << 10);

/// Another server on the store at `database`, and its address.
pub(crate) fn another_server(site: &Site, database: &str, listen: &str) -> (Running, String) {
    let mut server = Running::start(
        site.command("gpuinv-server").env("GPUINV_DATABASE", database).args(["--listen", listen]),
    );
    let address = server.word_after("listening on ");
    (server, address)
}

/// A server whose clock can be set and whose disk can be filled, and its address. An empty `database` is SQLite.
fn faulty_server(
    site: &Site,
    database: &str,
    listen: &str,
    clock: &WallClock,
) -> (Running, String) {
    let mut command = site.machine.command("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(program("gpuinv-server"));
    command.env("XDG_DATA_HOME", site.machine.path("home")).env("GPUINV_DATABASE", database);
    let mut server = Running::start(clock.give_to(command.args(["--listen", listen])));
    let address = server.word_after("listening on ");
    (server, address)
}

impl Site {
    /// On the same address as before, if it has run.
    fn start_faulty_server(&mut self, database: &str, clock: &WallClock) {
        self.server = None;
        let listen = self.address.as_deref().unwrap_or("127.0.0.1:0");
        let (server, address) = faulty_server(self, database, listen, clock);
        (self.server, self.address) = (Some(server), Some(address));
        let token = fs::read_to_string(self.machine.path("home/gpuinv/admin.token")).unwrap();
        self.token = Some(token.trim().to_owned());
    }

    fn is_ready(&self) -> bool {
        let mut ready = self.command("gpuinv-server");
        ready
            .args(["ready", "--listen", self.address.as_ref().unwrap()])
            .output()
            .unwrap()
            .status
            .success()
    }

    fn server_log(&self) -> String {
        self.server.as_ref().unwrap().log()
    }
}
