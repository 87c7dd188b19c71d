//! Events, and the differences between two times.

use anyhow::bail;
use gpuinv_model::{fields::records, time};
use gpuinv_proto::v1::Event;
use gpuinv_terminal::{Format, Output, RowStream, escape, print};

use super::{
    place::place,
    tables::{narrowed, table_of, table_or},
};

pub(crate) fn print_events(output: Output, events: &[Event]) -> anyhow::Result<()> {
    print_table(output, events, &["time", "kind", "node", "pci", "summary", "author"], "No events.")
}

pub(crate) fn print_differences(output: Output, differences: &[Event]) -> anyhow::Result<()> {
    print_table(output, differences, &["kind", "node", "pci", "summary"], "Nothing differs.")
}

fn print_table(
    output: Output,
    events: &[Event],
    main_columns: &[&str],
    when_empty: &str,
) -> anyhow::Result<()> {
    let table = table_of(events, records::event);
    let table = if output.is_summary() { narrowed(table, main_columns) } else { table };
    table_or(output, table, when_empty)
}

/// Prints events as they come, with no end.
pub(crate) enum EventFeed {
    Lines,
    Rows(RowStream),
}

impl EventFeed {
    pub(crate) fn new(output: Output) -> anyhow::Result<Self> {
        let rows = |format| Self::Rows(RowStream::new(Output { format }));
        Ok(match output.format {
            Format::Table => Self::Lines,
            // A JSON array that never closes could not be parsed.
            Format::Json | Format::Jsonl => rows(Format::Jsonl),
            Format::Csv => rows(Format::Csv),
            Format::Markdown | Format::Hostlist => {
                bail!("--follow never ends, so print it as a table, jsonl or csv")
            }
        })
    }

    pub(crate) fn print(&mut self, events: &[Event]) -> anyhow::Result<()> {
        match self {
            Self::Lines => Ok(print(&events.iter().map(line).collect::<String>())?),
            Self::Rows(rows) => rows.write(table_of(events, records::event)),
        }
    }
}

fn line(event: &Event) -> String {
    let (time, kind) = (time::local(event.time_ms, false), event.kind().name());
    let place = place(&event.node, event.pci.as_deref());
    let author = event.author.as_ref().map(|author| format!(" ({author})")).unwrap_or_default();
    let line = format!("{time}  {kind:14}  {place}  {}{author}", event.summary);
    format!("{}\n", escape(&line))
}
