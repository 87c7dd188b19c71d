//! The block that a node's ticks are added to.
//!
//! A row holds a tick's differences from the one before: the time; a flag and, if it is set, a new
//! bitmap of the cells that are known; a bitmap of the cells that changed; and their changes. The
//! journal stores these same rows.

use std::ops::Range;

use gpuinv_model::{DeviceValues, tick::Cells, time::HOUR};

use super::{
    DeviceCells, Layout, OpenBlock, Samples, Series,
    numbers::{is_set, read_bitmap, read_number, set_bits, write_number},
    stored::Cursor,
};

/// Full pages of rows are shared, so each commit copies only the rows after the last one.
const PAGE_BYTES: usize = 1536;
/// A time and a flag.
const MAX_HEADER_BYTES: usize = 11;

impl OpenBlock {
    pub(crate) fn new(layout: Layout) -> Self {
        let cells = layout.cells();
        let head = Cursor { time_ms: 0, known: vec![0; cells.div_ceil(8)], values: vec![0; cells] };
        let mut block = Self { layout: layout.into(), head, ..Self::default() };
        block.clear_rows();
        block
    }

    /// Encodes a tick as a row for [`Self::append`].
    pub(crate) fn row(&self, time_ms: i64, cells: &Cells) -> Vec<u8> {
        let mut row = Vec::with_capacity(MAX_HEADER_BYTES + cells.values.len() / 2);
        write_number(time_ms.wrapping_sub(self.head.time_ms), &mut row);
        row.push((cells.known != self.head.known).into());
        if cells.known != self.head.known {
            row.extend(&cells.known);
        }
        let changed = cells.changed_from(&self.head.values);
        row.extend(&changed);
        for at in set_bits(&changed) {
            write_number(cells.values[at].wrapping_sub(self.head.values[at]), &mut row);
        }
        row
    }

    /// `None` for a row that does not fit the layout.
    pub(crate) fn append(&mut self, row: &[u8]) -> Option<()> {
        self.head.advance(&mut &row[..], |_, _| {})?;
        if !self.rows.is_empty() && self.rows.len() + row.len() > PAGE_BYTES {
            self.pages.push(std::mem::take(&mut self.rows).into());
        }
        self.rows.reserve_exact(PAGE_BYTES.saturating_sub(self.rows.len()).max(row.len()));
        self.rows.extend_from_slice(row);
        self.ticks += 1;
        Some(())
    }

    /// Drops the rows, and keeps the latest values.
    pub(crate) fn clear_rows(&mut self) {
        self.base =
            Cursor { known: self.head.known.clone(), values: Vec::new(), ..self.head }.into();
        (self.pages, self.rows, self.ticks) = Default::default();
    }

    pub(crate) fn latest_time_ms(&self) -> i64 {
        self.head.time_ms
    }

    /// Whether the block may have ticks in a period. Its ticks are all within an hour of each
    /// other.
    pub(crate) fn may_overlap(&self, period: &Range<i64>) -> bool {
        let latest_ms = self.latest_time_ms();
        latest_ms.saturating_add(HOUR) >= period.start
            && latest_ms.saturating_sub(HOUR) < period.end
    }

    /// A device's cells in the newest tick.
    pub(crate) fn latest<'a>(&'a self, device: DeviceCells<'a>) -> DeviceValues<'a> {
        let (DeviceCells { metrics, first_cell, .. }, head) = (device, &self.head);
        DeviceValues { metrics, first_cell, known: &head.known, values: &head.values }
    }

    pub(crate) fn samples(&self) -> Samples {
        // The rows are read from 0 up, and the newest values then tell where each cell began.
        let mut cursor =
            Cursor { values: vec![0; self.head.values.len()], ..Cursor::clone(&self.base) };
        let mut series = vec![Series::default(); self.layout.cells()];
        let mut times_ms = Vec::with_capacity(self.ticks as usize);
        for mut rows in self.pages.iter().map(|page| &page[..]).chain([&self.rows[..]]) {
            loop {
                let tick = times_ms.len();
                let mut set = |cell: usize, value| {
                    if let Some(series) = series.get_mut(cell) {
                        series.set(tick, value);
                    }
                };
                if cursor.advance(&mut rows, &mut set).is_none() {
                    break;
                }
                if tick == 0 {
                    (0..cursor.values.len()).for_each(|cell| set(cell, cursor.cell(cell)));
                }
                times_ms.push(cursor.time_ms);
            }
        }
        for (series, (newest, change)) in
            series.iter_mut().zip(self.head.values.iter().zip(cursor.values))
        {
            series.shift(newest.wrapping_sub(change));
        }
        Samples { layout: Layout::clone(&self.layout), times_ms, series }
    }
}

impl Cursor {
    /// Reads one row, and calls `changed` with each cell that may have changed, and its value.
    fn advance(
        &mut self,
        row: &mut &[u8],
        mut changed: impl FnMut(usize, Option<i64>),
    ) -> Option<()> {
        self.time_ms = self.time_ms.wrapping_add(read_number(row)?);
        let mut flipped = Vec::new();
        if *row.split_off_first()? != 0 {
            let known = read_bitmap(row, self.values.len())?;
            flipped.extend(known.iter().zip(&self.known).map(|(new, old)| new ^ old));
            self.known = known.to_vec();
        }
        for cell in set_bits(read_bitmap(row, self.values.len())?) {
            let value = self.values.get_mut(cell)?;
            *value = value.wrapping_add(read_number(row)?);
            changed(cell, self.cell(cell));
        }
        set_bits(&flipped).for_each(|cell| changed(cell, self.cell(cell)));
        Some(())
    }

    fn cell(&self, cell: usize) -> Option<i64> {
        self.values.get(cell).copied().filter(|_| is_set(&self.known, cell))
    }
}
