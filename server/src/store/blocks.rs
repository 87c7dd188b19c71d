//! Reading a node's samples, block by block.

use std::{collections::VecDeque, ops::Range};

use anyhow::Context;
use gpuinv_model::time::HOUR;
use prost::Message;

use super::{Store, on_either};
use crate::{
    fleet::live::NodeLive,
    series::{Samples, SealedBlock},
};

const BLOCKS_PER_READ: i64 = 32;

/// The blocks that may hold samples of a period, oldest first, ending with the open one.
pub(crate) struct Blocks<'a> {
    store: &'a Store,
    node: &'a str,
    /// `None` once the open block has been given.
    live: Option<&'a NodeLive>,
    /// The first time and number of the last block read.
    after: (i64, i64),
    until_ms: i64,
    page: VecDeque<(i64, i64, Vec<u8>)>,
    last_page: bool,
}

impl Store {
    /// Blocks that were sealed after `live` are left out, since its open block holds their ticks.
    pub(crate) fn blocks<'a>(
        &'a self,
        node: &'a str,
        live: &'a NodeLive,
        period: &Range<i64>,
    ) -> Blocks<'a> {
        let after = (period.start.saturating_sub(HOUR), 0);
        Blocks {
            store: self,
            node,
            live: Some(live),
            after,
            until_ms: period.end,
            page: VecDeque::new(),
            last_page: false,
        }
    }
}

impl Blocks<'_> {
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Samples>> {
        let Some(live) = self.live else { return Ok(None) };
        if self.page.is_empty() && !self.last_page {
            let sql = "
                SELECT first_ms, number, data FROM blocks
                WHERE node = $1 AND (first_ms, number) > ($2, $3) AND first_ms < $4 AND number < $5
                ORDER BY first_ms, number LIMIT $6";
            self.page = on_either!(&self.store.readers, |pool| {
                let query =
                    sqlx::query_as(sql).bind(self.node).bind(self.after.0).bind(self.after.1);
                query
                    .bind(self.until_ms)
                    .bind(live.sealed_blocks as i64)
                    .bind(BLOCKS_PER_READ)
                    .fetch_all(pool)
                    .await
            })?
            .into();
            self.last_page = (self.page.len() as i64) < BLOCKS_PER_READ;
        }
        let Some((first_ms, number, data)) = self.page.pop_front() else {
            self.live = None;
            return Ok(Some(live.open.samples()));
        };
        self.after = (first_ms, number);
        let samples = SealedBlock::decode(&data[..]).ok().and_then(|block| block.samples());
        samples.with_context(|| format!("block {number} of {} is damaged", self.node)).map(Some)
    }
}
