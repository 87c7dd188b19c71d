//! Which of an agent's messages a server has. Both sides keep this account, by the same rules.

use crate::v1::{AgentMessage, Gap, Mark, Welcome};

/// The messages of an older gap stay lost.
const MAX_GAPS: usize = 64;

impl AgentMessage {
    /// Whether it has more than samples and a status.
    pub fn has_news(&self) -> bool {
        self.inventory.is_some() || !self.faults.is_empty() || !self.diag_runs.is_empty()
    }

    /// Whether it holds nothing, and only stands for a message that the agent cannot read.
    pub fn is_placeholder(&self) -> bool {
        self.tick.is_none() && self.status.is_none() && !self.is_history()
    }

    /// Whether it holds more than samples and a status. A spool syncs such a message, and drops it last.
    pub fn is_history(&self) -> bool {
        self.inventory.is_some() || !self.faults.is_empty() || !self.diag_runs.is_empty()
    }
}

impl Gap {
    fn contains(&self, run: u64, sequence: u64) -> bool {
        self.run == run && (self.first..=self.last).contains(&sequence)
    }
}

impl Welcome {
    /// The run's highest committed sequence number, or 0.
    pub fn mark(&self, run: u64) -> u64 {
        match self.committed.iter().find(|mark| mark.run == run) {
            Some(mark) => mark.sequence,
            // A run whose mark has been forgotten is over.
            None if self.has_gaps(run) => u64::MAX,
            None => 0,
        }
    }

    /// Whether any of the run's messages were counted as lost, and can still be taken.
    pub fn has_gaps(&self, run: u64) -> bool {
        self.missing.iter().any(|gap| gap.run == run)
    }

    /// Whether the server would take this message.
    pub fn lacks(&self, run: u64, sequence: u64) -> bool {
        sequence > self.mark(run) || self.missing.iter().any(|gap| gap.contains(run, sequence))
    }

    /// Notes that a message has come. One above the mark leaves a gap if it skips any.
    pub fn record(&mut self, run: u64, message: &AgentMessage) {
        let (sequence, mark) = (message.sequence, self.mark(run));
        if sequence > mark {
            let last = if message.is_placeholder() { sequence } else { sequence - 1 };
            if last > mark {
                self.missing.push(Gap { run, first: mark + 1, last });
            }
            match self.committed.iter_mut().find(|mark| mark.run == run) {
                Some(mark) => mark.sequence = sequence,
                // The server puts the run in use last.
                None => self.committed.insert(0, Mark { run, sequence }),
            }
        } else if let Some(at) = self.missing.iter().position(|gap| gap.contains(run, sequence)) {
            let gap = self.missing[at];
            let before = (gap.first < sequence).then(|| Gap { last: sequence - 1, ..gap });
            let after = (sequence < gap.last).then(|| Gap { first: sequence + 1, ..gap });
            self.missing.splice(at..=at, before.into_iter().chain(after));
        }
        self.missing.drain(..self.missing.len().saturating_sub(MAX_GAPS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Tick;

    fn tick(sequence: u64) -> AgentMessage {
        AgentMessage { sequence, tick: Some(Tick::default()), ..AgentMessage::default() }
    }

    fn lacking(account: &Welcome) -> Vec<u64> {
        (1..=9).filter(|&sequence| account.lacks(7, sequence)).collect()
    }

    #[test]
    fn skipped_messages_and_placeholders_are_lacked_until_they_come() {
        let mut account = Welcome::default();
        for message in [tick(1), tick(5), AgentMessage { tick: None, ..tick(7) }] {
            account.record(7, &message);
        }
        assert_eq!(lacking(&account), [2, 3, 4, 6, 7, 8, 9]);
        [3, 7, 3, 1].iter().for_each(|&sequence| account.record(7, &tick(sequence)));
        assert_eq!(lacking(&account), [2, 4, 6, 8, 9]);
        account.committed.clear();
        assert_eq!(lacking(&account), [2, 4, 6], "a forgotten mark lets nothing in twice");
    }

    #[test]
    fn only_the_newest_gaps_are_kept() {
        let mut account = Welcome::default();
        (1..=1000).for_each(|number| account.record(7, &tick(number * 2)));
        assert_eq!((account.missing.len(), account.lacks(7, 1999)), (MAX_GAPS, true));
    }
}
