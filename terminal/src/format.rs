//! The choice of output format, and standard output.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use gpuinv_model::{Table, Value};

use crate::{human, json, spreadsheet};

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
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Output {
    /// How to print the answer
    #[arg(short = 'o', long = "output", value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

impl Output {
    pub fn for_people(self) -> bool {
        self.format == Format::Table
    }

    pub fn table(self, table: Table) -> anyhow::Result<()> {
        Ok(print(&match self.format {
            Format::Table => human::table(&table),
            Format::Json => json::pretty(&table.into_records().collect())?,
            Format::Jsonl => {
                table.into_records().map(|record| json::line(&record)).collect::<Result<_, _>>()?
            }
            Format::Csv => spreadsheet::csv(&table)?,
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

/// Writes to standard output. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
