//! The daemon's timers, on a paused clock and against a server that never answers.

use std::{net::TcpListener, path::Path};

use clap::Parser;
use gpuinv_proto::v1::Welcome;
use tokio::time::sleep;

use super::*;
use crate::{clock::RunClock, observations::Observations, report::spool::Spool};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: AgentOptions,
}

fn silent_server() -> (TcpListener, Access) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, Access::new(vec![url.parse().unwrap()], None))
}

fn count_spooled_messages(state: &Path) -> usize {
    let mut spool = Spool::open(Some(state), u64::MAX, 1, RunClock::start());
    spool.next_batch(&Welcome::default(), true).unwrap().messages.len()
}

#[tokio::test(start_paused = true)]
async fn the_agent_ticks_at_its_interval_and_stops_after_the_flush_timeout() {
    let folder = tempfile::tempdir().unwrap();
    let replay = folder.path().join("node.json");
    recording::save(&replay, &Observations::default()).unwrap();
    let flags = ["run", "--name=node", "--interval=10s", "--replay", replay.to_str().unwrap()];
    let mut options = Flags::parse_from(flags).options;
    options.force_state_dir(folder.path().into());
    let (_listener, access) = silent_server();

    let start = Instant::now();
    let agent = Agent::start(access, options).await.unwrap();
    agent.run(sleep(Duration::from_secs(35))).await;
    assert_eq!(start.elapsed().as_secs(), 35 + FLUSH_TIMEOUT.as_secs());
    assert_eq!(count_spooled_messages(folder.path()), 4, "at 0, 10, 20 and 30 s");
}

#[tokio::test(start_paused = true)]
async fn a_health_check_ends_well_within_the_minute_that_slurm_allows() {
    let (_listener, access) = silent_server();
    let start = Instant::now();
    assert!(health::fetch(access, "node".to_owned()).await.is_err());
    assert!(start.elapsed().as_secs() <= 15, "{:?}", start.elapsed());
}
