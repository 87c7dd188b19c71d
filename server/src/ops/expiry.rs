//! Ends leases that were not renewed in time.

use gpuinv_model::time::MINUTE;

use super::leases::end;
use crate::state::{
    Deadline, Draft, Fleet,
    journal::{Renewal, Step},
    record::Lease,
};

/// After an outage, a holder gets its lease's length to renew it, and at most this long.
const MAX_GRACE: i64 = MINUTE;

pub(crate) fn expire(draft: &mut Draft) {
    let is_over = |lease: &Lease| {
        let overdue_ms = draft.moment.overdue_ms(deadline(draft.fleet(), lease));
        overdue_ms >= 0 && !draft.moment.excuses(overdue_ms, lease.ttl_ms.min(MAX_GRACE))
    };
    let over = draft.ledger().leases().filter(|lease| is_over(lease));
    let over: Vec<_> = over.map(|lease| Lease::clone(lease)).collect();
    over.into_iter().for_each(|lease| end(draft, lease, "expired", ""));
}

/// Writes a lease's new expiry to the journal. `expires_ms` is `None` once the lease has ended.
pub(super) fn log_expiry(draft: &mut Draft, lease: &Lease, expires_ms: Option<i64>) {
    if let Some(first) = lease.holds.first() {
        let clock_lead_ms = draft.clock_lead_ms();
        let renewal = Renewal { lease: lease.id.clone(), expires_ms, clock_lead_ms };
        draft.log(&first.node, Step::Renewal(renewal));
    }
}

fn renewal(fleet: &Fleet, lease: &Lease) -> Option<Deadline> {
    fleet.live.node(&lease.holds.first()?.node)?.renewal(&lease.id)
}

fn deadline(fleet: &Fleet, lease: &Lease) -> Deadline {
    let expires_ms = lease.since_ms + lease.ttl_ms;
    renewal(fleet, lease).unwrap_or(Deadline { expires_ms, clock_lead_ms: lease.clock_lead_ms })
}

pub(super) fn renewed_until_ms(fleet: &Fleet, lease: &Lease) -> Option<i64> {
    Some(renewal(fleet, lease)?.expires_ms)
}

pub(super) fn expires_ms(fleet: &Fleet, lease: &Lease) -> i64 {
    deadline(fleet, lease).expires_ms
}
