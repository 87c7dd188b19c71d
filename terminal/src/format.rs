//! The choice of output format.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use gpuinv_model::{Column, Table, Value, ValueType, hostlist};

use crate::{escape, human, json, markdown, print, spreadsheet};

const NO_NODES: &str = "-o hostlist needs a column of nodes; choose another format";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// One JSON document; unknown is null
    Json,
    /// One JSON object on each line
    Jsonl,
    /// With a header line; unknown is empty
    Csv,
    /// A table for a wiki or a ticket
    #[value(alias = "md")]
    Markdown,
    /// The rows' nodes as one Slurm host list, for pdsh and scontrol
    Hostlist,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Output {
    /// How to print the answer
    #[arg(
        short = 'o',
        long = "output",
        value_enum,
        default_value_t,
        ignore_case = true,
        global = true,
        display_order = 99
    )]
    pub format: Format,
}

impl Output {
    pub fn for_people(self) -> bool {
        self.format == Format::Table
    }

    /// Whether it shows the main columns, rounded, where the other formats give all exactly.
    pub fn is_summary(self) -> bool {
        matches!(self.format, Format::Table | Format::Markdown)
    }

    /// For a command whose answer names no nodes, and which must not do its work only to fail then.
    pub fn refuse_hostlist(self) -> anyhow::Result<()> {
        ensure!(self.format != Format::Hostlist, NO_NODES);
        Ok(())
    }

    pub fn table(self, table: Table) -> anyhow::Result<()> {
        Ok(print(&match self.format {
            Format::Table => human::table(&table),
            Format::Json => json::pretty(&table.into_records().collect())?,
            Format::Jsonl => {
                table.into_records().map(|record| json::line(&record)).collect::<Result<_, _>>()?
            }
            Format::Csv => spreadsheet::csv(&table)?,
            Format::Markdown => markdown::table(&table),
            Format::Hostlist => hosts(&table)?,
        })?)
    }

    /// Prints an answer that is more than one table: as `text` for people, as `document` in JSON,
    /// and as its main `table` in the formats that hold only rows.
    pub fn document(
        self,
        text: impl FnOnce() -> String,
        document: impl FnOnce() -> Value,
        table: impl FnOnce() -> Table,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Table => Ok(print(&text())?),
            Format::Json => Ok(print(&json::pretty(&document())?)?),
            _ => self.table(table()),
        }
    }

    /// Prints an answer that is one record, or `text` for people.
    pub fn record(self, text: &str, record: Value) -> anyhow::Result<()> {
        let table = Table::from_records([record.clone()]);
        self.document(|| format!("{}\n", escape(text)), || record, || table)
    }
}

fn hosts(table: &Table) -> anyhow::Result<String> {
    if table.rows.is_empty() {
        return Ok(String::new());
    }
    let names_nodes =
        |column: &Column| column.value_type == ValueType::Host || column.name == "node";
    let at = table.columns.iter().position(names_nodes);
    let at = at.context(NO_NODES)?;
    let names: Vec<_> =
        table.rows.iter().filter_map(|row| row.get(at)).map(Value::to_string).collect();
    Ok(format!("{}\n", escape(&hostlist::compress(names.iter().map(String::as_str)))))
}
