//! Printing a table that comes in parts, and may be too long to hold.

use gpuinv_model::Table;

use crate::{Format, Output, json, print, spreadsheet};

/// JSON and CSV go out part by part. The formats that align or sum up their rows wait for the last.
pub struct RowStream {
    output: Output,
    held: Table,
    begun: bool,
}

impl RowStream {
    pub fn new(output: Output) -> Self {
        Self { output, held: Table::default(), begun: false }
    }

    /// Every part has the same columns.
    pub fn write(&mut self, part: Table) -> anyhow::Result<()> {
        match self.output.format {
            Format::Jsonl => self.output.table(part)?,
            Format::Csv if part.columns.is_empty() => {}
            Format::Csv => {
                let columns = if self.begun { Vec::new() } else { part.columns };
                self.begun = true;
                print(&spreadsheet::csv(&Table { columns, rows: part.rows })?)?;
            }
            Format::Json => {
                let mut text = String::new();
                for record in part.into_records() {
                    text += if self.begun { ",\n  " } else { "[\n  " };
                    self.begun = true;
                    text += json::line(&record)?.trim_end();
                }
                print(&text)?;
            }
            _ => {
                self.held.columns = part.columns;
                self.held.rows.extend(part.rows);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        match self.output.format {
            Format::Json if self.begun => Ok(print("\n]\n")?),
            Format::Json => Ok(print("[]\n")?),
            Format::Jsonl | Format::Csv => Ok(()),
            _ => self.output.table(self.held),
        }
    }
}
