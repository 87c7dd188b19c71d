//! The spool's file format.
//!
//! A segment is a header, then frames. The header is [`MAGIC`] and the run. A frame is the message's
//! length, its CRC-32, its sequence number, and the encoded message. Numbers are little-endian.

use gpuinv_proto::v1::AgentMessage;
use prost::Message;

const MAGIC: &[u8] = b"gpuinv spool 1\n";

pub(super) fn header(run: u64) -> Vec<u8> {
    [MAGIC, &run.to_le_bytes()].concat()
}

pub(super) fn frame(message: &AgentMessage) -> Vec<u8> {
    let body = message.encode_to_vec();
    let (length, crc) = (body.len() as u32, crc32fast::hash(&body));
    [&length.to_le_bytes()[..], &crc.to_le_bytes(), &message.sequence.to_le_bytes(), &body].concat()
}

pub(super) struct Frame<'a> {
    pub sequence: u64,
    crc: u32,
    body: &'a [u8],
}

impl Frame<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.body.len()
    }

    /// `None` for a damaged frame.
    pub(super) fn message(&self) -> Option<AgentMessage> {
        let message = AgentMessage::decode(self.body).ok()?;
        (crc32fast::hash(self.body) == self.crc && message.sequence == self.sequence)
            .then_some(message)
    }
}

/// The run, and the frames up to a torn one. `None` if this is no segment.
pub(super) fn read(bytes: &[u8]) -> Option<(u64, impl Iterator<Item = Frame<'_>>)> {
    let (run, mut rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let frames = std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let (crc, after) = after.split_first_chunk()?;
        let (sequence, after) = after.split_first_chunk()?;
        let body;
        (body, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Frame { sequence: u64::from_le_bytes(*sequence), crc: u32::from_le_bytes(*crc), body })
    });
    Some((u64::from_le_bytes(*run), frames))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn segment() -> (Vec<AgentMessage>, Vec<u8>) {
        let message =
            |sequence| AgentMessage { sequence, time_ms: 1 << 40, ..AgentMessage::default() };
        let messages: Vec<_> = (1..=5).map(message).collect();
        let bytes = header(7).into_iter().chain(messages.iter().flat_map(frame)).collect();
        (messages, bytes)
    }

    fn readable(bytes: &[u8]) -> Vec<AgentMessage> {
        read(bytes)
            .into_iter()
            .flat_map(|(_, frames)| frames)
            .filter_map(|frame| frame.message())
            .collect()
    }

    #[test]
    fn a_torn_end_loses_only_the_torn_message() {
        let (messages, bytes) = segment();
        for length in 0..=bytes.len() {
            let whole = length.saturating_sub(header(7).len()) / frame(&messages[0]).len();
            assert_eq!(readable(&bytes[..length]), messages[..whole]);
        }
    }

    proptest! {
        #[test]
        fn damage_never_makes_up_a_message(at: prop::sample::Index, flip in 1..=255u8) {
            let (messages, mut bytes) = segment();
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert!(readable(&bytes).iter().all(|message| messages.contains(message)));
        }
    }
}
