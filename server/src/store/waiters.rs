//! The table in which servers that share a store publish their queues of waiting requests.

use std::{collections::HashSet, sync::Arc};

use gpuinv_proto::v1::AcquireLeaseRequest;
use prost::Message;

use super::{Pool, Store};
use crate::{
    ops::leases::queue::{WaitStatus, Waiter},
    placement::Reservation,
    state::stored::{SharedQueue, SharedWaiter},
};

/// A server that has not written its row for 10 s is gone, and its waiters have had time to move. The
/// database's clock decides, so the servers' clocks need not agree.
const READ_OTHERS: &str = "
    SELECT data FROM waiters WHERE server <> $1 AND abs(extract(epoch FROM now() - written)) < 10";
const WRITE_OWN: &str = "
    INSERT INTO waiters (server, written, data) VALUES ($1, now(), $2)
    ON CONFLICT (server) DO UPDATE SET written = excluded.written, data = excluded.data";
const DELETE_OWN_AND_OLD: &str =
    "DELETE FROM waiters WHERE server = $1 OR written < now() - interval '1 hour'";

impl Store {
    pub(crate) async fn other_waiters(&self, server: i64) -> anyhow::Result<Vec<Waiter>> {
        let Pool::Postgres(pool) = &self.readers else { return Ok(Vec::new()) };
        let rows: Vec<Vec<u8>> =
            sqlx::query_scalar(READ_OTHERS).bind(server).fetch_all(pool).await?;
        let mut waiters = Vec::new();
        for data in rows {
            for shared in SharedQueue::decode(&data[..])?.waiters {
                let SharedWaiter { request, since_ms, reason, reservation } = shared;
                let status =
                    WaitStatus { reason, reservation: reservation.unwrap_or_default().into() };
                waiters.push(Waiter { request: request.into(), since_ms, is_remote: true, status });
            }
        }
        Ok(waiters)
    }

    /// `waiters` are in order.
    pub(crate) async fn publish_waiters(
        &self,
        server: i64,
        waiters: &[Waiter],
    ) -> anyhow::Result<()> {
        let Pool::Postgres(pool) = &self.readers else { return Ok(()) };
        let query = match waiters {
            [] => sqlx::query(DELETE_OWN_AND_OLD).bind(server),
            _ => sqlx::query(WRITE_OWN).bind(server).bind(encode(waiters)),
        };
        query.execute(pool).await?;
        Ok(())
    }
}

fn encode(waiters: &[Waiter]) -> Vec<u8> {
    let mut seen = HashSet::new();
    let share = |Waiter { request, since_ms, status, .. }: &Waiter| SharedWaiter {
        request: AcquireLeaseRequest::clone(request),
        since_ms: *since_ms,
        reason: status.reason.clone(),
        reservation: seen
            .insert(Arc::as_ptr(&status.reservation))
            .then(|| Reservation::clone(&status.reservation)),
    };
    SharedQueue { waiters: waiters.iter().map(share).collect() }.encode_to_vec()
}
