//! What each report can be asked, and its rows.

use gpuinv_proto::v1::{MakeReportRequest, MakeReportResponse, ReportKind, TablePart};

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
        "this report covers no period; leave out `since` and `until`"
    } else if !request.group_by.is_empty() && lists_gpus(kind) {
        "this report lists single GPUs; leave out `by`"
    } else if has_for && kind != ReportKind::Idle {
        "only the report `idle` takes `for`; leave it out"
    } else if has_for && request.since_ms.is_some() {
        "give `for` or `since`, and not both"
    } else {
        return Ok(());
    };
    Err(mistake.to_owned())
}

pub fn period_columns() -> [Column; 2] {
    ["since", "until"].map(|name| Column::new(name, ValueType::Time))
}

/// A part's rows, each with the period that it covers, so that a saved file says what it is of.
pub fn with_period(part: MakeReportResponse) -> Option<TablePart> {
    let Some(period) = part.since_ms.zip(part.until_ms) else { return part.table };
    let mut table = Table::default();
    table.append(part.table?);
    // Only the first part names the columns.
    if !table.columns.is_empty() {
        table.columns.extend(period_columns());
    }
    table.rows.iter_mut().for_each(|row| row.extend([period.0, period.1].map(Value::Time)));
    Some(table.into())
}
