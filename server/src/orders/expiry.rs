//! When leases end by themselves.

use gpuinv_model::time::MINUTE;

use super::leases::end;
use crate::fleet::{
    Draft, Fleet,
    live::{Renewal, Step},
    record::Lease,
};

/// After an outage, a holder gets its lease's length to renew it, and at most this long.
const LONGEST_GRACE: i64 = MINUTE;

pub(crate) fn expire(draft: &mut Draft, up_since_ms: i64) {
    let is_over = |lease: &Lease| {
        let grace_ends_ms = up_since_ms + lease.ttl_ms.min(LONGEST_GRACE);
        expires_ms(draft.fleet(), lease) <= draft.now_ms
            && (lease.since_ms >= up_since_ms || grace_ends_ms <= draft.now_ms)
    };
    let over: Vec<_> = draft
        .ledger()
        .leases()
        .filter(|lease| is_over(lease))
        .map(|lease| Lease::clone(lease))
        .collect();
    over.into_iter().for_each(|lease| end(draft, lease, "expired", ""));
}

pub(super) fn log_expiry(draft: &mut Draft, lease: &Lease, expires_ms: Option<i64>) {
    if let Some(first) = lease.holds.first() {
        draft.log(&first.node, Step::Renewal(Renewal { lease: lease.id.clone(), expires_ms }));
    }
}

pub(super) fn renewed_until_ms(fleet: &Fleet, lease: &Lease) -> Option<i64> {
    fleet.live.node(&lease.holds.first()?.node)?.renewals.get(&lease.id).copied()
}

pub(super) fn expires_ms(fleet: &Fleet, lease: &Lease) -> i64 {
    renewed_until_ms(fleet, lease).unwrap_or(lease.since_ms + lease.ttl_ms)
}
