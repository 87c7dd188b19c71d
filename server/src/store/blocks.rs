//! Reading a node's samples, block by block.

use std::{collections::VecDeque, ops::Range};

use anyhow::Context;
use gpuinv_model::{Metric, time::HOUR};
use prost::Message;

use super::{Store, on_either};
use crate::{
    series::{Samples, SealedBlock},
    state::journal::NodeLive,
};

/// A page is small, since a slow reader keeps its blocks in memory.
const BLOCKS_PER_READ: i64 = 6;

/// The blocks that may hold samples of a period, oldest first, ending with the open one.
pub(crate) struct Blocks<'a> {
    store: &'a Store,
    node: &'a str,
    /// `None` once the open block has been returned, or if it holds nothing of the period.
    live: Option<&'a NodeLive>,
    sealed_blocks: i64,
    /// `None` for all.
    metrics: Option<&'a [Metric]>,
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
        live: impl Into<Option<&'a NodeLive>>,
        period: &Range<i64>,
    ) -> Blocks<'a> {
        let live = live.into();
        Blocks {
            store: self,
            node,
            live: live.filter(|live| live.open.may_overlap(period)),
            sealed_blocks: live.map_or(i64::MAX, |live| live.sealed_blocks as i64),
            metrics: None,
            after: (period.start.saturating_sub(HOUR), 0),
            until_ms: period.end,
            page: VecDeque::new(),
            last_page: false,
        }
    }
}

impl<'a> Blocks<'a> {
    /// Unpacks only these metrics, which is faster.
    pub(crate) fn only(self, metrics: &'a [Metric]) -> Self {
        Self { metrics: Some(metrics), ..self }
    }

    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Samples>> {
        self.next_sealed_ms().await?;
        let Some((_, number, data)) = self.page.pop_front() else {
            return Ok(self.live.take().map(|live| live.open.samples()));
        };
        let is_wanted = |id| self.metrics.is_none_or(|all| all.iter().any(|one| one.id() == id));
        let samples = SealedBlock::decode(&data[..]).ok().and_then(|block| block.unpack(is_wanted));
        samples.with_context(|| format!("block {number} of {} is damaged", self.node)).map(Some)
    }

    /// The first time of the next sealed block, if there is one.
    pub(crate) async fn next_sealed_ms(&mut self) -> anyhow::Result<Option<i64>> {
        if self.page.is_empty() && !self.last_page {
            let sql = "
                SELECT first_ms, number, data FROM blocks
                WHERE node = $1 AND (first_ms, number) > ($2, $3) AND first_ms < $4 AND number < $5
                ORDER BY first_ms, number LIMIT $6";
            self.page = on_either!(&self.store.readers, |pool| {
                let query =
                    sqlx::query_as(sql).bind(self.node).bind(self.after.0).bind(self.after.1);
                let query = query.bind(self.until_ms).bind(self.sealed_blocks);
                query.bind(BLOCKS_PER_READ).fetch_all(pool).await
            })?
            .into();
            self.last_page = (self.page.len() as i64) < BLOCKS_PER_READ;
            self.after = self.page.back().map_or(self.after, |last| (last.0, last.1));
        }
        Ok(self.page.front().map(|next| next.0))
    }
}
