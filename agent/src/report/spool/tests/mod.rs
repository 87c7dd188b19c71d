mod damage;

use std::{env, process::Command};

use gpuinv_proto::v1::{Fault, Mark, Process, Tick, Welcome};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

/// About 1 KiB, so that a few hundred fill a segment.
fn tick(sequence: u64) -> AgentMessage {
    let tick = Tick { values: vec![1; 1000], ..Tick::default() };
    AgentMessage { sequence, tick: Some(tick), ..AgentMessage::default() }
}

fn with_inventory(sequence: u64, hash: u64) -> AgentMessage {
    AgentMessage {
        inventory: Some(Inventory { hash, ..Inventory::default() }.into()),
        ..tick(sequence)
    }
}

fn open(state: &Path, limit_bytes: u64, run: u64) -> Spool {
    Spool::open(Some(state), limit_bytes, run, RunClock::start())
}

/// A state folder as the agent prepares it.
fn state() -> tempfile::TempDir {
    let state = tempfile::tempdir().unwrap();
    fs::create_dir(state.path().join(SEGMENTS_FOLDER)).unwrap();
    state
}

/// A server that has run 1 up to here.
fn marked(sequence: u64) -> Welcome {
    let committed = vec![Mark { run: 1, sequence }];
    Welcome { committed, inventory_hash: Some(0), ..Welcome::default() }
}

fn drain(spool: &mut Spool, mut committed: Welcome) -> Vec<(u64, AgentMessage)> {
    let mut sent = Vec::new();
    while let Some(batch) = spool.next_batch(&committed, sent.is_empty()) {
        batch.messages.iter().for_each(|message| committed.record(batch.run, message));
        sent.extend(batch.messages.into_iter().map(|message| (batch.run, message)));
    }
    sent
}

fn numbers(sent: &[(u64, AgentMessage)]) -> Vec<(u64, u64)> {
    sent.iter().map(|(run, message)| (*run, message.sequence)).collect()
}

#[test]
fn an_earlier_runs_messages_go_first_and_their_files_go_a_while_after_the_commit() {
    let folder = state();
    let open = |run| open(folder.path(), u64::MAX, run);
    let mut first = open(1);
    (1..=600).for_each(|sequence| first.append(tick(sequence)));
    drop(first);
    let mut second = open(2);
    second.append(tick(1));

    let expected: Vec<_> = (301..=600).map(|sequence| (1, sequence)).chain([(2, 1)]).collect();
    assert_eq!(numbers(&drain(&mut second, marked(300))), expected);
    second.delete_delivered(i64::MAX);
    assert_eq!(fs::read_dir(folder.path().join(SEGMENTS_FOLDER)).unwrap().count(), 1);
}

#[test]
fn the_first_message_of_a_connection_carries_the_inventory_then_in_force() {
    let mut spool = Spool::open(None, u64::MAX, 1, RunClock::start());
    for sequence in 1..=600 {
        spool.append(if sequence % 400 == 1 {
            with_inventory(sequence, sequence)
        } else {
            tick(sequence)
        });
    }
    for (mark, hash) in [(10, 1), (399, 1), (450, 401)] {
        let batch = spool.next_batch(&marked(mark), true).unwrap();
        assert_eq!(batch.messages[0].inventory.as_ref().unwrap().hash, hash);
    }
}

#[test]
fn a_full_spool_drops_its_oldest_samples_and_keeps_changes_faults_and_test_results() {
    let folder = state();
    let mut spool = open(folder.path(), 600 << 10, 1);
    spool.append(with_inventory(1, 10));
    for sequence in 2..=3000 {
        spool.append(match sequence {
            500 => with_inventory(sequence, 11),
            900 => AgentMessage { faults: vec![Fault::default()], ..tick(sequence) },
            950 => AgentMessage { diag_runs: vec![Default::default()], ..tick(sequence) },
            _ => tick(sequence),
        });
    }
    let sent = drain(&mut spool, marked(0));
    let (sampled, bare): (Vec<_>, Vec<_>) =
        sent.into_iter().partition(|(_, message)| message.tick.is_some());
    assert_eq!(numbers(&bare), [(1, 1), (1, 500), (1, 900), (1, 950)]);
    let oldest = sampled[0].1.sequence;
    assert!((2200..2600).contains(&oldest), "{oldest}");
    assert_eq!(numbers(&sampled), Vec::from_iter((oldest..=3000).map(|sequence| (1, sequence))));
}

#[test]
fn a_full_spool_keeps_each_change_of_jobs_and_none_of_their_memory() {
    let folder = state();
    let mut spool = open(folder.path(), 2 * SEGMENT_BYTES as u64, 1);
    for sequence in 1..=2000 {
        let slurm_job = Some((sequence / 300).to_string());
        let process = Process { slurm_job, memory_bytes: Some(sequence), ..Process::default() };
        let status = Some(NodeStatus { processes: vec![process], ..NodeStatus::default() });
        spool.append(AgentMessage { status: status.map(Box::new), ..tick(sequence) });
    }
    let thinned = drain(&mut spool, marked(0)).into_iter().filter(|(_, it)| it.tick.is_none());
    assert_eq!(numbers(&Vec::from_iter(thinned))[..4], [(1, 1), (1, 300), (1, 600), (1, 900)]);
}

#[test]
fn running_out_of_descriptors_puts_thinning_off() {
    // The limit on open files would affect the other tests too, so this test runs in its own
    // process.
    if env::var_os("ALONE").is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        let ran = alone.arg("puts_thinning_off").env("ALONE", "yes").output().unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }
    let (folder, usual) = (state(), getrlimit(Resource::Nofile));
    let mut spool = open(folder.path(), 600 << 10, 1);
    spool.append(AgentMessage { faults: vec![Fault::default()], ..tick(1) });
    (2..=300).for_each(|sequence| spool.append(tick(sequence)));
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
    (301..=1000).for_each(|sequence| spool.append(tick(sequence)));
    setrlimit(Resource::Nofile, usual).unwrap();
    let sent = drain(&mut spool, marked(0));
    assert_eq!((sent.len(), sent[0].1.faults.len()), (1000, 1));
}

#[test]
fn a_folder_that_cannot_be_written_loses_nothing_and_is_used_again_when_it_can() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("spool");
    fs::write(&folder, "a file in its place").unwrap();
    let mut spool = open(parent.path(), u64::MAX, 1);
    (1..=300).for_each(|sequence| spool.append(tick(sequence)));
    assert!(spool.disk_problem().unwrap().contains("cannot write"));
    fs::remove_file(&folder).unwrap();
    (301..=600).for_each(|sequence| spool.append(tick(sequence)));
    assert_eq!(spool.disk_problem(), None);
    assert_eq!(drain(&mut spool, marked(0)).len(), 600);
}

#[test]
fn what_a_failing_disk_left_in_memory_is_written_as_soon_as_it_can_be() {
    let home = tempfile::tempdir().unwrap();
    let blocker = home.path().join("state");
    std::fs::write(&blocker, "").unwrap();
    let mut spool = open(&blocker, u64::MAX, 1);
    spool.append(tick(1));
    spool.retry_disk();
    assert!(spool.disk_problem().is_some());

    std::fs::remove_file(&blocker).unwrap();
    spool.retry_disk();
    spool.append(tick(2));
    assert_eq!(spool.disk_problem(), None);
    assert_eq!(numbers(&drain(&mut open(&blocker, u64::MAX, 2), marked(0))), [(1, 1), (1, 2)]);
}

#[test]
fn a_backlog_goes_in_small_batches_that_say_whether_more_follows() {
    let mut spool = Spool::open(None, u64::MAX, 1, RunClock::start());
    (1..=50).for_each(|sequence| spool.append(tick(sequence)));
    let mut after = |sequence| {
        let batch = spool.next_batch(&marked(sequence), false).unwrap();
        (batch.messages.len(), batch.more_follows)
    };
    assert_eq!([after(0), after(24), after(48)], [(24, true), (24, true), (2, false)]);
}

#[test]
fn a_fault_or_an_inventory_is_synced_and_a_plain_tick_is_not() {
    let fault = AgentMessage { faults: vec![Fault::default()], ..tick(2) };
    for (message, is_synced) in [(tick(2), false), (fault, true), (with_inventory(2, 1), true)] {
        let folder = state();
        let mut spool = open(folder.path(), u64::MAX, 1);
        spool.append(tick(1));
        // `/dev/null` accepts every write, and fails a sync.
        spool.open.as_mut().unwrap().file = File::options().write(true).open("/dev/null").ok();
        spool.append(message);
        assert_eq!(spool.disk_problem().is_some(), is_synced);
    }
}

#[test]
fn a_server_with_no_inventory_gets_the_present_one_if_the_first_is_damaged() {
    let folder = state();
    let mut first = open(folder.path(), u64::MAX, 1);
    [with_inventory(1, 10), tick(2)].into_iter().for_each(|message| first.append(message));
    let mut bytes = fs::read(first.path(1).unwrap()).unwrap();
    bytes[100] ^= 1;
    fs::write(first.path(1).unwrap(), bytes).unwrap();
    let mut second = open(folder.path(), u64::MAX, 2);
    second.append(with_inventory(1, 11));
    assert_eq!(drain(&mut second, Welcome::default())[0], (1, with_inventory(2, 11)));
}

#[test]
fn a_server_that_forgets_its_last_commits_gets_them_again() {
    let folder = state();
    let mut first = open(folder.path(), u64::MAX, 1);
    (1..=300).for_each(|sequence| first.append(tick(sequence)));
    assert_eq!(drain(&mut first, marked(0)).len(), 300);
    let mut second = open(folder.path(), u64::MAX, 2);
    second.append(tick(1));
    assert_eq!(drain(&mut second, marked(300)).len(), 1);

    let expected: Vec<_> = (201..=300).map(|sequence| (1, sequence)).chain([(2, 1)]).collect();
    assert_eq!(numbers(&drain(&mut second, marked(200))), expected);
}

#[test]
fn fewer_delivered_runs_are_kept_than_a_server_remembers() {
    let folder = state();
    (1..=40).for_each(|run| open(folder.path(), u64::MAX, run).append(tick(1)));
    let mut last = open(folder.path(), u64::MAX, 41);
    assert_eq!(drain(&mut last, marked(0)).len(), 40);
    assert_eq!(last.closed.len(), 16);
}
