//! Ingests an agent's batch: each message exactly once, and in order.

use std::borrow::Cow;

use gpuinv_model::{
    tick::{Cells, Deltas},
    time::{HOUR, SECOND},
};
use gpuinv_proto::v1::{AgentMessage, Batch, Hello, Mark};
use xxhash_rust::xxh3::xxh3_64;

use super::{backfill, busy, diag_runs, faults, gaps, inventory, jobs, staleness, validate};
use crate::{
    error::RequestError,
    policy::Policy,
    series::OpenBlock,
    state::{Draft, Fleet, journal::Step},
};

pub(crate) const TICKS_PER_BLOCK: u32 = 360;
/// A shorter block would be mostly overhead.
const MIN_TICKS_PER_SHORT_BLOCK: u32 = 80;
/// How far in the future a corrected time may be. A later time is replaced by now.
const LEEWAY: i64 = 2 * SECOND;
const MAX_REJECTIONS: usize = 8;

/// Who sends a batch.
#[derive(Clone)]
pub(crate) struct Sender {
    pub node: String,
    /// Differs for each installation of the agent, and for each boot.
    pub instance: u64,
    /// Identifies the installation, and is the same across boots. 0 if unknown.
    pub installation: u64,
    /// The names under which its spool was begun.
    pub former_nodes: Vec<String>,
}

impl Sender {
    pub(crate) fn new(hello: &Hello) -> Self {
        let Hello { node, instance, installation, former_nodes, .. } = hello.clone();
        Self { node, instance, installation, former_nodes }
    }

    /// How far its runs are committed under its former names.
    pub(super) fn former_marks<'a>(&'a self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Mark> {
        let nodes = self.former_nodes.iter().filter_map(|name| fleet.live.node(name));
        nodes.flat_map(|live| &live.marks)
    }
}

/// What one message of a batch leaves for the next.
struct Progress {
    offset_ms: i64,
    /// The time of the last message, if later ticks alone would change no job.
    jobs_settled_ms: Option<i64>,
}

/// Returns why single messages were rejected. On an error nothing is ingested, and the agent keeps
/// the batch.
pub(crate) fn ingest(
    draft: &mut Draft,
    policy: &Policy,
    sender: &Sender,
    batch: Batch,
) -> Result<Vec<String>, RequestError> {
    if batch.late {
        return backfill::ingest(draft, policy, sender, batch);
    }
    let node = sender.node.as_str();
    let own_mark = draft.live().node(node).map_or(0, |live| live.committed(batch.run));
    let former_marks = sender.former_marks(draft.fleet()).filter(|mark| mark.run == batch.run);
    let committed = former_marks.map(|mark| mark.sequence).fold(own_mark, u64::max);
    let Some(first) = batch.messages.iter().find(|message| message.sequence > committed) else {
        return Ok(Vec::new());
    };
    // An agent sends runs oldest first. If an older run continues after a newer one, the sender is another agent.
    let is_newcomer = draft.live().node(node).is_none_or(|live| {
        let was_superseded =
            own_mark > 0 && live.marks.last().is_some_and(|last| last.run != batch.run);
        was_superseded || live.instance != Some(sender.instance)
    });
    check_sender(draft, sender, is_newcomer, first)?;
    if is_newcomer {
        draft.log(node, Step::Instance(sender.instance));
    }
    if draft.live().node(node).is_some_and(|live| live.installation != sender.installation) {
        draft.log(node, Step::Installation(sender.installation));
    }

    backfill::note_gaps(draft, sender, committed, &batch);
    let (mut sequence, mut lost, mut rejections) = (committed, 0u64, Vec::new());
    let mut progress = Progress { offset_ms: batch.clock_offset_ms, jobs_settled_ms: None };
    let mut deltas = Deltas::default();
    for message in batch.messages {
        let cells = message.tick.as_ref().and_then(|tick| deltas.decode(tick));
        if message.sequence <= sequence {
            continue;
        }
        let gap = message.sequence - sequence - 1;
        let has_tick = message.tick.is_some();
        sequence = message.sequence;
        let result = ingest_message(draft, policy, node, &mut progress, message, cells);
        lost = lost.saturating_add(gap).saturating_add(u64::from(result.is_err() || !has_tick));
        if let Err(reason) = result
            && rejections.len() < MAX_REJECTIONS
            && !rejections.contains(&reason)
        {
            rejections.push(reason);
        }
    }
    if lost > 0 {
        draft.log(node, Step::Lost(lost));
    }
    draft.log(node, Step::Mark(Mark { run: batch.run, sequence }));
    draft.revise(|draft| {
        busy::update(draft, policy, node);
        staleness::record_fresh(draft, node);
    });
    Ok(rejections)
}

/// Refuses a sender that may not report for the node. It reads only stored state, so it also works
/// when two agents connect to different servers.
fn check_sender(
    draft: &Draft,
    sender: &Sender,
    is_newcomer: bool,
    first: &AgentMessage,
) -> Result<(), RequestError> {
    let Some(live) = draft.live().node(&sender.node) else { return Ok(()) };
    let lacks_inventory = first.inventory.is_none() && !first.is_placeholder();
    let Some(node) =
        draft.fleet().view(&sender.node, draft.now_ms).filter(|node| node.state.joined)
    else {
        return match live.last_seen_ms.is_some() && lacks_inventory {
            true => {
                Err(RequestError::Conflict("the node was retired, and must join again".to_owned()))
            }
            false => Ok(()),
        };
    };
    // A boot that has been superseded cannot come back, so one that does is a copy on another machine.
    let has_rebooted = sender.installation != 0
        && sender.installation == live.installation
        && ![live.instance, live.former_instance].contains(&Some(sender.instance));
    if is_newcomer && !has_rebooted && node.is_heard(draft.now_ms) {
        return Err(name_taken(&sender.node));
    }
    // On a new connection the agent sends its inventory.
    let has_lost_card =
        || live.open.layout.gpus.iter().any(|gpu| node.state.slot(&gpu.slot).is_none());
    if live.inventory_hash.is_none() && lacks_inventory && has_lost_card() {
        return Err(RequestError::Conflict(
            "a card of this node has been seen elsewhere since".to_owned(),
        ));
    }
    Ok(())
}

pub(crate) fn name_taken(node: &str) -> RequestError {
    RequestError::NameTaken(format!(
        "another agent is connected as {node}; give one of them another --name, or wait if that one has just stopped"
    ))
}

/// Converts an agent's time to the server's clock.
pub(super) fn correct_time(time_ms: i64, offset_ms: i64, now_ms: i64) -> i64 {
    match time_ms.saturating_add(offset_ms) {
        future if future > now_ms + LEEWAY => now_ms,
        time_ms => time_ms.max(0),
    }
}

fn ingest_message(
    draft: &mut Draft,
    policy: &Policy,
    node: &str,
    progress: &mut Progress,
    message: AgentMessage,
    cells: Option<Cow<Cells>>,
) -> Result<(), String> {
    validate::check(&message)?;
    let (now_ms, offset_ms) = (draft.now_ms, progress.offset_ms);
    let is_only_tick = message.tick.is_some() && !message.has_news() && message.status.is_none();
    let corrected = |time_ms| correct_time(time_ms, offset_ms, now_ms);
    let mut time_ms = corrected(message.time_ms);
    let settled_ms = progress.jobs_settled_ms.take().filter(|_| is_only_tick);
    if let Some(tick) = &message.tick
        && settled_ms.is_some_and(|settled_ms| settled_ms <= time_ms)
    {
        progress.jobs_settled_ms = Some(time_ms);
        return ingest_tick(draft, node, time_ms, tick.layout, cells);
    }
    // Another machine had the name at that time. This machine's inventory still counts, from the
    // time when it took over.
    let taken_over_ms = draft.live().node(node).and_then(|live| live.taken_over_ms);
    let overlap = taken_over_ms.filter(|&taken_over_ms| {
        time_ms + LEEWAY < taken_over_ms && taken_over_ms <= now_ms + LEEWAY
    });
    time_ms = overlap.unwrap_or(time_ms);
    if let Some(inventory) = message.inventory {
        draft.revise(|draft| inventory::ingest(draft, node, time_ms, *inventory));
    }
    if draft.ledger().node(node).is_none_or(|node| !node.joined) {
        return Err("it came before any inventory".to_owned());
    }
    if let Some(status) = message.status {
        draft.log(node, Step::Status(status));
    }
    let are_jobs_settled =
        jobs::update(draft, policy, node, time_ms, message.tick.is_some(), corrected);
    for mut fault in message.faults {
        fault.first_time_ms = corrected(fault.first_time_ms);
        fault.last_time_ms = corrected(fault.last_time_ms);
        draft.revise(|draft| faults::ingest(draft, node, fault));
    }
    diag_runs::ingest(draft, node, message.diag_runs, corrected);
    if overlap.is_some() {
        return Err(
            "its samples are from a time when another agent had this node's name".to_owned()
        );
    }
    progress.jobs_settled_ms = (are_jobs_settled && is_only_tick).then_some(time_ms);
    message.tick.map_or(Ok(()), |tick| ingest_tick(draft, node, time_ms, tick.layout, cells))
}

fn ingest_tick(
    draft: &mut Draft,
    node: &str,
    time_ms: i64,
    layout: u32,
    cells: Option<Cow<Cells>>,
) -> Result<(), String> {
    let open =
        draft.live().node(node).map(|live| &live.open).filter(|open| open.layout.id == layout);
    let open = open.ok_or("its tick follows another layout than the last inventory's")?;
    let cells = cells
        .and_then(|cells| open.layout.check(cells))
        .ok_or("its tick does not fit its layout")?;
    let row = open.row(time_ms, &cells);
    if is_block_over(open, node, time_ms, draft.ledger().nodes().len()) {
        draft.seal(node);
    }
    gaps::record_gap(draft, node, time_ms);
    draft.log(node, Step::Tick(row));
    Ok(())
}

/// Open blocks are in memory, and a start replays them. So a larger fleet has shorter ones, which take
/// a little more disk.
fn is_block_over(open: &OpenBlock, node: &str, time_ms: i64, fleet_nodes: usize) -> bool {
    let length_ms = match (open.ticks, fleet_nodes) {
        (..MIN_TICKS_PER_SHORT_BLOCK, _) | (_, ..1000) => HOUR,
        (_, 1000..5000) => HOUR / 2,
        (_, 5000..) => HOUR / 4,
    };
    // Each node's hours begin at a minute of its own, so that the fleet's blocks are not sealed at once.
    let offset_ms = (xxh3_64(node.as_bytes()) % HOUR as u64) as i64;
    let period = |time_ms: i64| (time_ms + offset_ms) / length_ms;
    open.ticks >= TICKS_PER_BLOCK
        || open.ticks > 0 && period(time_ms) != period(open.latest_time_ms())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_fleet_has_shorter_blocks_unless_it_ticks_seldom() {
        let count_blocks = |nodes, interval_ms: i64| {
            let (mut open, mut blocks) = (OpenBlock::default(), 0);
            for time_ms in (0..=24 * HOUR).step_by(interval_ms as usize) {
                if is_block_over(&open, "n", time_ms, nodes) {
                    open.clear_rows();
                    blocks += u32::from(time_ms > 2 * HOUR && time_ms <= 23 * HOUR);
                }
                open.append(&open.row(time_ms, &Cells::default())).unwrap();
            }
            blocks
        };
        assert_eq!([999, 1000, 5000].map(|nodes| count_blocks(nodes, 10 * SECOND)), [21, 42, 84]);
        assert_eq!(count_blocks(5000, 60 * SECOND), 21);
    }
}
