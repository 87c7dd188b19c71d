//! Nothing lost and nothing twice: through faults, backups and several servers.

mod backups;
mod failover;
mod faults;
mod grace;
mod limits;
mod proxy;
mod several_servers;
mod spool;

use crate::support::{Running, Site};

/// Another server on the store at `database`, and its address.
fn another_server(site: &Site, database: &str, listen: &str) -> (Running, String) {
    let mut server = Running::start(
        site.command("gpuinv-server").env("GPUINV_DATABASE", database).args(["--listen", listen]),
    );
    let address = server.word_after("listening on ");
    (server, address)
}
