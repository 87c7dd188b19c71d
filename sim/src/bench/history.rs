//! Questions about a long past.

use anyhow::ensure;
use gpuinv_model::time::{DAY, HOUR, now_ms};
use gpuinv_program::note;
use gpuinv_proto::{
    Connection,
    v1::{
        LabelRequest, MakeReportRequest, QueryRequest, ReportKind, Selection, Subject,
        admin_service_client::AdminServiceClient, history_service_client::HistoryServiceClient,
    },
};

use super::{
    Figures, Load,
    audit::{Agents, PREFIX},
    feed::Intake,
    questions,
    site::{Database, Site},
    storage,
    timing::median_ms,
};

/// With 2,000 nodes this makes a million ledger entries.
const RELABELLINGS: usize = 500;

pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    note("History: storing a month");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let (connection, mut agents) =
        (site.admin()?.connect().await?, Agents::start(&site.joining().await?, load));
    let since_ms = now_ms() - 30 * DAY;
    // A report reads days, and hours at both ends, whose rows are the same however many ticks made them.
    for hour in (0..30 * 24).filter(|hour| !(24..29 * 24).contains(hour) || hour % 24 == 0) {
        (0..load.nodes as usize).try_for_each(|node| agents.tick(node, since_ms + hour * HOUR))?;
        agents.deliver().await?;
    }
    let mut figures = Figures::new();
    for (name, kind) in [
        ("month_report", ReportKind::Utilization),
        ("month_failures", ReportKind::Failures),
        ("month_availability", ReportKind::Availability),
    ] {
        figures.insert(name, median_ms(|| report(connection.clone(), kind, since_ms)).await?.0);
    }

    note("History: lengthening the ledger");
    let (before_ms, mut admin) = (now_ms(), AdminServiceClient::new(connection.clone()));
    let targets = vec![format!("{PREFIX}[00001-{:05}]", load.nodes)];
    for round in 0..RELABELLINGS {
        let selection = Some(Selection { targets: targets.clone(), ..Selection::default() });
        let set = [("round".to_owned(), round.to_string())].into();
        admin.label(LabelRequest { selection, set, ..LabelRequest::default() }).await?;
    }
    // The earlier the time, the more entries have ended since, and must be passed over.
    let request = QueryRequest {
        subject: Subject::Gpus.into(),
        selection: Some(Selection { at_ms: Some(before_ms), ..Selection::default() }),
        columns: ["node", "pci", "model", "memory", "driver", "state"].map(String::from).into(),
        ..QueryRequest::default()
    };
    let (past, answer) =
        median_ms(|| questions::query(connection.clone(), request.clone())).await?;
    ensure!(answer.rows == load.nodes as usize * 8, "the past has {} GPUs", answer.rows);
    let entries = storage::ledger_entries(&site).await? as f64 / 1e6;
    figures.extend([("past_inventory", past), ("ledger_entries", entries)]);
    Ok(figures)
}

async fn report(connection: Connection, kind: ReportKind, since_ms: i64) -> anyhow::Result<()> {
    let kind = kind.into();
    let request =
        MakeReportRequest { kind, since_ms: Some(since_ms), ..MakeReportRequest::default() };
    let mut parts = HistoryServiceClient::new(connection).make_report(request).await?.into_inner();
    let table = parts.message().await?.and_then(|part| part.table).unwrap_or_default();
    ensure!(table.rows.len() == 1, "the report has {} rows for one model", table.rows.len());
    Ok(())
}
