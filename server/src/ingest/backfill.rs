//! Ingests late messages: those that an agent could not read in order, and that were counted as
//! lost.
//!
//! Newer messages have arrived since, so late ones do not change the node's current state. Their
//! samples become separate blocks, and their faults go to the cards and the boot of their time.
//! They add nothing to usage, because the tick after the gap has already counted the energy.
//! So a message that shows a job which is not counted stays lost, though its samples are stored.

use std::borrow::Cow;

use gpuinv_model::{
    tick::{Cells, Deltas},
    time::HOUR,
};
use gpuinv_proto::{
    AGENT_PROTOCOL,
    v1::{AgentMessage, Batch, Inventory, Welcome},
};

use super::{
    batch::{self, Sender, TICKS_PER_BLOCK},
    diag_runs, faults, identity, jobs, validate,
};
use crate::{
    error::RequestError,
    policy::Policy,
    series::{Layout, OpenBlock},
    state::{
        Draft, Fleet,
        journal::{Gaps, Step},
        record::Slot,
    },
};

/// Which of a sender's messages the server has, and which it lacks. A renamed node's spool holds runs
/// of which the server has a part under an earlier name.
pub(crate) fn welcome(fleet: &Fleet, sender: &Sender) -> Welcome {
    let mut welcome = Welcome { protocol: AGENT_PROTOCOL, ..Welcome::default() };
    if let Some(live) = fleet.live.node(&sender.node) {
        (welcome.committed, welcome.missing) = (live.marks.clone(), live.missing.clone());
        welcome.inventory_hash = live.inventory_hash;
    }
    for former in sender.former_marks(fleet) {
        match welcome.committed.iter_mut().find(|mark| mark.run == former.run) {
            Some(mark) => mark.sequence = mark.sequence.max(former.sequence),
            None => welcome.committed.insert(0, *former),
        }
    }
    welcome
}

/// Records which messages a normal batch skips. `committed` is the mark of its run so far.
pub(crate) fn note_gaps(draft: &mut Draft, sender: &Sender, committed: u64, batch: &Batch) {
    let new = batch.messages.iter().filter(|message| message.sequence > committed);
    let is_next = |(message, last): (&AgentMessage, u64)| {
        message.sequence - 1 == last && !message.is_placeholder()
    };
    if new.clone().zip(committed..=u64::MAX).all(is_next) {
        return;
    }
    let mut account = welcome(draft.fleet(), sender);
    new.for_each(|message| account.record(batch.run, message));
    draft.log(&sender.node, Step::Gaps(Gaps { missing: account.missing, ..Gaps::default() }));
}

/// Ingests a late batch. Returns why messages were rejected; those stay lost.
pub(crate) fn ingest(
    draft: &mut Draft,
    policy: &Policy,
    sender: &Sender,
    batch: Batch,
) -> Result<Vec<String>, RequestError> {
    let node = sender.node.as_str();
    let has_joined = draft.ledger().node(node).is_some_and(|state| state.joined);
    let live = draft.live().node(node).filter(|live| live.instance == Some(sender.instance));
    if live.is_none() || !has_joined {
        let reason = "late messages are taken only from the agent that reports for the node";
        return Err(RequestError::Conflict(reason.to_owned()));
    }
    let mut account = welcome(draft.fleet(), sender);
    let old_mark = account.mark(batch.run);
    let mut past = PastNode { node, offset_ms: batch.clock_offset_ms, ..PastNode::default() };
    let (mut recovered, mut rejections) = (0, Vec::new());
    let mut deltas = Deltas::default();
    for message in batch.messages {
        let cells = message.tick.as_ref().and_then(|tick| deltas.decode(tick));
        let is_new = account.lacks(batch.run, message.sequence);
        account.record(batch.run, &message);
        match past.ingest_message(draft, policy, message, cells, is_new) {
            Ok(has_tick) => recovered += u64::from(has_tick),
            Err(reason) if rejections.is_empty() => rejections.push(reason),
            Err(_) => {}
        }
    }
    past.seal(draft);
    // Messages above the old mark were never counted as lost. Count them now, so that subtracting
    // the recovered ones gives the right total.
    draft.log(node, Step::Lost(account.mark(batch.run) - old_mark));
    draft.log(
        node,
        Step::Gaps(Gaps { missing: account.missing, marks: account.committed, recovered }),
    );
    Ok(rejections)
}

/// The node as it was at the time of a late message.
#[derive(Default)]
struct PastNode<'a> {
    node: &'a str,
    offset_ms: i64,
    /// `None` before the first inventory.
    boot_id: Option<Option<String>>,
    /// The slots whose card is known.
    slots: Vec<Slot>,
    /// `None` unless every card is known.
    block: Option<OpenBlock>,
}

impl PastNode<'_> {
    /// Returns whether a tick was stored. If the message is not new, only its inventory is used.
    fn ingest_message(
        &mut self,
        draft: &mut Draft,
        policy: &Policy,
        message: AgentMessage,
        cells: Option<Cow<Cells>>,
        is_new: bool,
    ) -> Result<bool, String> {
        validate::check(&message)?;
        if let Some(inventory) = message.inventory {
            self.seal(draft);
            self.ingest_inventory(draft, *inventory);
        }
        if !is_new {
            return Ok(false);
        }
        let (now_ms, offset_ms) = (draft.now_ms, self.offset_ms);
        let correct_time = |time_ms| batch::correct_time(time_ms, offset_ms, now_ms);
        for mut fault in message.faults {
            fault.first_time_ms = correct_time(fault.first_time_ms);
            fault.last_time_ms = correct_time(fault.last_time_ms);
            draft.revise(|draft| match &self.boot_id {
                Some(boot_id) => {
                    let slot = self.slots.iter().find(|slot| slot.facts.slot == fault.pci);
                    faults::ingest_for(draft, self.node, slot, boot_id.clone(), fault);
                }
                None => faults::ingest(draft, self.node, fault),
            });
        }
        diag_runs::ingest(draft, self.node, message.diag_runs, correct_time);
        let Some(tick) = message.tick else { return Ok(false) };
        let time_ms = correct_time(message.time_ms);
        if self.block.as_ref().is_some_and(|block| {
            block.ticks >= TICKS_PER_BLOCK || block.latest_time_ms() / HOUR != time_ms / HOUR
        }) {
            self.seal(draft);
        }
        let block = self.block.as_mut().filter(|block| block.layout.id == tick.layout);
        let block = block.ok_or("it came late, and the cards of its tick are not known")?;
        let cells = cells
            .and_then(|cells| block.layout.check(cells))
            .ok_or("its tick does not fit its layout")?;
        let is_stored = block.append(&block.row(time_ms, &cells)).is_some();
        let status = draft.live().node(self.node).zip(message.status);
        if status.is_some_and(|(live, it)| !jobs::are_counted(live, policy, &it, time_ms)) {
            return Err("it came too late for its jobs to be counted".to_owned());
        }
        Ok(is_stored)
    }

    fn ingest_inventory(&mut self, draft: &Draft, inventory: Inventory) {
        let node = self.node;
        let cards = identity::recognise(draft.ledger(), node, &inventory.gpus);
        let all_cards: Option<Vec<_>> = cards.iter().copied().collect();
        self.block = all_cards.map(|cards| OpenBlock::new(Layout::new(&inventory, &cards)));
        let slot = |(facts, card): (_, Option<u64>)| {
            Some(Slot { node: node.to_owned(), card: card?, facts, ..Slot::default() })
        };
        self.slots = inventory.gpus.into_iter().zip(cards).filter_map(slot).collect();
        self.boot_id = inventory.node.map(|facts| facts.boot_id);
    }

    fn seal(&mut self, draft: &mut Draft) {
        if let Some(block) = self.block.as_mut().filter(|block| block.ticks > 0) {
            draft.seal_late(self.node, &block.samples());
            block.clear_rows();
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::SECOND;
    use gpuinv_proto::v1::Process;
    use prost::Message;

    use super::*;
    use crate::{series::SealedBlock, state::ledger::FaultOwner, testing::*};

    fn lost(fixture: &Fixture) -> u64 {
        fixture.fleet.view("n", fixture.now_ms).unwrap().row().lost_messages
    }

    /// The card and the times of each block that the batch writes.
    fn deliver_late(fixture: &mut Fixture, batch: &Batch) -> Vec<(u64, Vec<i64>)> {
        let mut draft = Draft::new(&fixture.fleet, fixture.now_ms);
        deliver(&mut draft, "n", Batch { late: true, ..batch.clone() }).unwrap();
        let writes;
        (fixture.fleet, writes) = draft.finish();
        let samples = |data: &[u8]| SealedBlock::decode(data).unwrap().samples().unwrap();
        let blocks = writes.blocks.iter().map(|block| samples(&block.data));
        blocks.map(|block| (block.layout.gpus[0].card, block.times_ms)).collect()
    }

    #[test]
    fn a_late_batch_goes_once_to_the_card_and_boot_of_its_time_and_leaves_the_present_alone() {
        let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "old")]));
        agent.node.boot_id = Some("first".into());
        fixture.hear(&mut agent);
        let old_card = fixture.slot("n", 1).unwrap().card;
        agent.node.kernel = Some("so that the batch has an inventory".into());
        agent.log_xid(1, 79, fixture.now_ms + 1);
        let times_ms = vec![fixture.now_ms + 1, fixture.now_ms + 2];
        let held = agent.batch(times_ms.clone());
        (agent.gpus, agent.node.boot_id) = (vec![gpu(1, "new")], Some("second".into()));
        fixture.hear(&mut agent);
        assert_eq!(lost(&fixture), 2);

        let slot = fixture.slot("n", 1).cloned();
        assert!(deliver_late(&mut fixture, &held).contains(&(old_card, times_ms)));
        assert_eq!((lost(&fixture), fixture.slot("n", 1)), (0, slot.as_ref()));
        assert_eq!(fixture.fleet.live.node("n").unwrap().last_seen_ms, Some(fixture.now_ms));
        let faults = fixture.fleet.ledger.faults(&FaultOwner::Card(old_card));
        assert_eq!(faults[0].boot_id.as_deref(), Some("first"));
        assert_eq!((deliver_late(&mut fixture, &held), lost(&fixture)), (vec![], 0));
    }

    #[test]
    fn a_late_message_stays_lost_if_its_job_was_not_counted() {
        for (runs_throughout, lost_in_the_end) in [(true, 0), (false, 1)] {
            let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
            let job = |id: &str| Process {
                slot: address(1),
                slurm_job: Some(id.to_owned()),
                compute: true,
                ..Process::default()
            };
            agent.status.processes = vec![job("7")];
            fixture.hear(&mut agent);
            agent.node.kernel = Some("so that the batch has an inventory".into());
            agent.status.processes.push(job(if runs_throughout { "7" } else { "8" }));
            let held = agent.batch([fixture.now_ms + 1]);
            agent.node.kernel = None;
            agent.status.processes.pop();
            fixture.hear(&mut agent);
            assert_eq!(deliver_late(&mut fixture, &held).last().unwrap().1.len(), 1);
            assert_eq!(lost(&fixture), lost_in_the_end);
        }
    }

    #[test]
    fn a_whole_run_can_come_late_and_the_present_one_goes_on() {
        let (mut fixture, mut agent) = (Fixture::new(), Agent::new("n", [gpu(1, "a")]));
        let mut earlier = Agent::new("n", [gpu(1, "a")]);
        earlier.run = 2;
        let mut held = earlier.batch((0..500).map(|tick| START_MS - 2 * HOUR + tick * 10 * SECOND));
        held.messages.remove(7);
        fixture.hear(&mut agent);
        let blocks = deliver_late(&mut fixture, &held);
        assert_eq!(Vec::from_iter(blocks.iter().map(|block| block.1.len())), [1, 359, 140]);
        fixture.hear(&mut agent);
        assert_eq!(lost(&fixture), 1);
    }
}
