//! What each report can be asked, and its rows.

use gpuinv_proto::v1::{MakeReportRequest, ReportKind};

use crate::{Column, Table, Value, ValueType};

pub fn lists_gpus(kind: ReportKind) -> bool {
    matches!(kind, ReportKind::Idle | ReportKind::Outliers)
}

/// Refuses what the kind of report would ignore. `has_for` says whether `--for` was given.
pub fn check(request: &MakeReportRequest, has_for: bool) -> Result<(), String> {
    let kind = request.kind();
    let fits_period = match kind {
        // Its --since is another way to say --for.
        ReportKind::Idle => request.until_ms.is_none(),
        ReportKind::Summary | ReportKind::Versions | ReportKind::Outliers => {
            request.since_ms.is_none() && request.until_ms.is_none()
        }
        _ => true,
    };
    let mistake = if !fits_period {
        "this report covers no period; leave out --since and --until"
    } else if !request.group_by.is_empty() && lists_gpus(kind) {
        "this report lists single GPUs; leave out --by"
    } else if has_for && kind != ReportKind::Idle {
        "--for is for `report idle` alone; leave it out"
    } else if has_for && request.since_ms.is_some() {
        "give --for or --since, and not both"
    } else {
        return Ok(());
    };
    Err(mistake.to_owned())
}

/// Adds the period that a report covers to each row, so that a saved file says what it is of.
pub fn add_period(table: &mut Table, period: [i64; 2]) {
    table.columns.extend(["since", "until"].map(|name| Column::new(name, ValueType::Time)));
    table.rows.iter_mut().for_each(|row| row.extend(period.map(Value::Time)));
}
