//! Encodes and decodes segments. The parent module describes the format.

use gpuinv_proto::v1::AgentMessage;
use prost::{Message, encoding::decode_varint};

const MAGIC: &[u8] = b"gpuinv spool 1\n";
/// The protobuf key of `AgentMessage.sequence`: field 1, a varint.
const SEQUENCE_KEY: u8 = 0x08;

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

    pub(super) fn message(&self) -> Option<AgentMessage> {
        AgentMessage::decode(self.body).ok()
    }

    /// Whether the frame is undamaged. The CRC covers only the body, so the frame's sequence number
    /// is compared with the copy at the start of the body. That check comes first, because it is
    /// cheap and rejects almost every wrong offset.
    fn is_whole(&self) -> bool {
        let sequence = self.body.strip_prefix(&[SEQUENCE_KEY]);
        sequence.is_some_and(|mut rest| decode_varint(&mut rest).ok() == Some(self.sequence))
            && crc32fast::hash(self.body) == self.crc
    }
}

/// The run that the header names, or 0 if the header is torn.
pub(super) fn run(segment: &[u8]) -> u64 {
    let run = segment.get(MAGIC.len()..).and_then(<[u8]>::first_chunk);
    run.map_or(0, |run| u64::from_le_bytes(*run))
}

/// The frames of the open segment, without checks: its bytes were never read from disk.
pub(super) fn frames(segment: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    frames_where(segment, |_| true)
}

/// The undamaged frames. After damage, the next frame is searched for byte by byte.
pub(super) fn checked_frames(segment: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    frames_where(segment, |frame| frame.is_whole())
}

fn frames_where(segment: &[u8], is_good: fn(&Frame) -> bool) -> impl Iterator<Item = Frame<'_>> {
    let mut rest = segment.get(MAGIC.len() + size_of::<u64>()..).unwrap_or_default();
    std::iter::from_fn(move || {
        let mut candidates = (0..rest.len()).filter_map(|at| split_frame(&rest[at..]));
        let (frame, after) = candidates.find(|(frame, _)| is_good(frame))?;
        rest = after;
        Some(frame)
    })
}

fn split_frame(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (crc, rest) = rest.split_first_chunk()?;
    let (sequence, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let (sequence, crc) = (u64::from_le_bytes(*sequence), u32::from_le_bytes(*crc));
    Some((Frame { sequence, crc, body }, rest))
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
        checked_frames(bytes).filter_map(|frame| frame.message()).collect()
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
        fn a_damaged_byte_costs_its_own_message_and_makes_up_none(at: prop::sample::Index, flip in 1..=255u8) {
            let (mut messages, mut bytes) = segment();
            if let Some(at) = at.index(bytes.len()).checked_sub(header(7).len()) {
                messages.remove(at / frame(&messages[0]).len());
            }
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert_eq!(readable(&bytes), messages);
        }
    }
}
