//! The choice of output format, and standard output.

use std::{
    io::{self, Write},
    os::fd::AsFd,
};

use anyhow::Context;
use clap::{Args, ValueEnum};
use gpuinv_model::{Column, Table, Value, ValueType, hostlist};
use tokio::{io::Interest, net::unix::pipe::Sender};

use crate::{escape, human, json, markdown, progress, spreadsheet};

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
        global = true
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
}

fn hosts(table: &Table) -> anyhow::Result<String> {
    if table.rows.is_empty() {
        return Ok(String::new());
    }
    let names_nodes =
        |column: &Column| column.value_type == ValueType::Host || column.name == "node";
    let at = table.columns.iter().position(names_nodes);
    let at = at.context("-o hostlist needs a column of nodes; choose another format")?;
    let names: Vec<_> =
        table.rows.iter().filter_map(|row| row.get(at)).map(Value::to_string).collect();
    Ok(format!("{}\n", escape(&hostlist::compress(names.iter().map(String::as_str)))))
}

/// The reader of standard output has seen enough. Any other broken pipe is a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    progress::end_for_answer();
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => io::Error::other(ClosedPipe),
        _ => error,
    })
}

/// Resolves when the reader of standard output has gone, for a program that may have long nothing to write.
pub async fn reader_gone() {
    // The checked form would make writes non-blocking. A file is refused, and has no reader to lose.
    match io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked) {
        Ok(out) if out.ready(Interest::ERROR).await.is_ok() => {}
        _ => std::future::pending().await,
    }
}
