//! `gpuinv audit`

use std::process::ExitCode;

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{Value, assets::place, text::counted};
use gpuinv_program::{note, verdict};
use gpuinv_proto::v1::{AssetList, AuditRequest, Discrepancy};
use gpuinv_terminal::{Format, Output};

use crate::{
    asset_file::{AssetFile, CALL_TIMEOUT, into_parts},
    render::{narrowed, table_of, table_or},
    selector_args::SelectorArgs,
};

/// Compare a spreadsheet with the fleet: what is not found, not listed, or elsewhere
#[derive(Args)]
#[command(after_help = "It compares the columns node, pci, chassis_serial, rack, room, site and \
                        location. With a TARGET or --where, only those must be in the file. The \
                        exit status is 1 if it lists anything.\n\n\
                        Examples:\n  gpuinv audit assets.xlsx\n  gpuinv audit delivery.csv 'gpu[05-06]' -o csv")]
pub(super) struct Audit {
    #[command(flatten)]
    file: AssetFile,
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: Output,
}

impl Audit {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut list = self.file.read()?;
        keep_places(&mut list);
        match &list.columns[..] {
            [] => note("The file has no column that says where things are, such as node or rack."),
            columns => note(&format!("Places are compared by the columns {}.", columns.join(", "))),
        }
        let agreement = format!("The fleet agrees with {}.", counted(list.rows.len(), "row"));
        let mut selection = self.selector.selection();
        let request = move |part| AuditRequest { list: Some(part), selection: selection.take() };
        let parts = into_parts(list, "Auditing").map(request);
        let mut assets = client.assets();
        let call = assets.audit(tokio_stream::iter(parts));
        let mut answer = client.call_within(CALL_TIMEOUT, call).await?;
        let (mut found, mut stale) = (Vec::new(), 0);
        while let Some(part) = client.next(&mut answer).await? {
            found.extend(part.discrepancies);
            stale = part.stale_count as usize;
        }
        if stale > 0 {
            note(&format!(
                "For {}, the node is stale and its last report counts.",
                counted(stale, "row")
            ));
        }
        let status = u8::from(!found.is_empty());
        if self.output.format == Format::Hostlist {
            found.retain(|discrepancy| discrepancy.node.is_some());
        }
        let mut table = table_of(&found, record);
        if self.output.is_summary() && !found.is_empty() {
            table = narrowed(table, &["serial", "problem", "node", "pci", "row", "detail"]);
        }
        verdict(table_or(self.output, table, &agreement), status)
    }
}

/// Drops the columns that are not compared, so that nothing in them can fail an audit.
fn keep_places(list: &mut AssetList) {
    let is_place: Vec<_> = list.columns.iter().map(|column| place(column).is_some()).collect();
    for cells in list.rows.iter_mut().map(|row| &mut row.values).chain([&mut list.columns]) {
        let mut is_place = is_place.iter();
        cells.retain(|_| is_place.next() == Some(&true));
    }
}

fn record(discrepancy: &Discrepancy) -> Value {
    Value::record([
        ("serial", (&discrepancy.serial).into()),
        ("problem", discrepancy.problem().name().into()),
        ("node", (&discrepancy.node).into()),
        ("pci", (&discrepancy.pci).into()),
        ("uuid", (&discrepancy.uuid).into()),
        ("row", discrepancy.row.into()),
        ("detail", (&discrepancy.detail).into()),
    ])
}
