//! Findings about this server itself. They name no node, and are not kept in the ledger, because the
//! server may be unable to write it.

use gpuinv_model::text::counted;
use gpuinv_proto::v1::{Finding, Health};

use crate::{
    clock::{WrongClock, describe_lead},
    store::readiness::WriteFailure,
};

pub(super) const SERVER_UNWRITABLE: &str = "server_unwritable";
pub(super) const SERVER_CLOCK: &str = "server_clock";

pub(crate) fn server_findings(
    failure: Option<WriteFailure>,
    clock: Option<WrongClock>,
) -> Vec<Finding> {
    failure.map(unwritable).into_iter().chain(clock.map(wrong_clock)).collect()
}

fn unwritable(failure: WriteFailure) -> Finding {
    Finding {
        rule: SERVER_UNWRITABLE.to_owned(),
        severity: Health::Critical.into(),
        since_ms: failure.since_ms,
        summary: "cannot write to its database".to_owned(),
        evidence: failure.cause,
        action: "Free disk space, or repair the database. Until then agents keep their data, and other findings are old.".to_owned(),
        ..Finding::default()
    }
}

fn wrong_clock(clock: WrongClock) -> Finding {
    let (lead, agreeing, nodes) =
        (describe_lead(clock.ahead_ms), clock.agreeing_nodes, counted(clock.nodes, "node"));
    Finding {
        rule: SERVER_CLOCK.to_owned(),
        severity: Health::Warning.into(),
        since_ms: clock.since_ms,
        summary: "its clock is wrong".to_owned(),
        evidence: format!("it is {lead} the server's time, which {agreeing} of its {nodes} keep"),
        action:
            "Check NTP on the server's machine. The server does not go by that clock meanwhile."
                .to_owned(),
        ..Finding::default()
    }
}
