//! The block that a node's ticks are added to.
//!
//! A row holds a tick's differences from the one before: the time; a flag and, if it is set, a new
//! bitmap of the cells that are known; a bitmap of the cells that changed; and their changes. The
//! journal stores these same rows.

use std::ops::Range;

use gpuinv_model::{Readings, time::HOUR};

use super::{
    DeviceCells, Layout, OpenBlock, Samples,
    numbers::{is_set, read_bitmap, read_number, set_bits, write_number},
    stored::Cursor,
};

/// The size at which rows become a shared page. Each commit copies only the rows after the last
/// page.
const PAGE_BYTES: usize = 900;
/// A time and a flag.
const MAX_HEADER_BYTES: usize = 11;

impl OpenBlock {
    pub(crate) fn new(layout: Layout) -> Self {
        let cells = layout.cells();
        let base = Cursor { time_ms: 0, known: vec![0; cells.div_ceil(8)], values: vec![0; cells] };
        Self { layout: layout.into(), head: base.clone(), base: base.into(), ..Self::default() }
    }

    /// Encodes a tick as a row for [`Self::append`].
    pub(crate) fn row(&self, time_ms: i64, cells: &[Option<i64>]) -> Vec<u8> {
        let mut changes = Vec::with_capacity(cells.len());
        let [mut known, mut changed] = [(); 2].map(|()| Vec::with_capacity(self.head.known.len()));
        for (cells, lasts) in cells.chunks(8).zip(self.head.values.chunks(8)) {
            let (mut known_bits, mut changed_bits) = (0u8, 0u8);
            for (bit, (cell, &last)) in cells.iter().zip(lasts).enumerate() {
                let change = cell.unwrap_or(last).wrapping_sub(last);
                known_bits |= u8::from(cell.is_some()) << bit;
                changed_bits |= u8::from(change != 0) << bit;
            }
            for bit in set_bits(&[changed_bits]) {
                write_number(cells[bit].unwrap_or(0).wrapping_sub(lasts[bit]), &mut changes);
            }
            known.push(known_bits);
            changed.push(changed_bits);
        }
        let mut row = Vec::with_capacity(MAX_HEADER_BYTES + 2 * known.len() + changes.len());
        write_number(time_ms.wrapping_sub(self.head.time_ms), &mut row);
        row.push((known != self.head.known).into());
        if known != self.head.known {
            row.extend(known);
        }
        row.extend(changed);
        row.extend(changes);
        row
    }

    /// `None` for a row that does not fit the layout.
    pub(crate) fn append(&mut self, row: &[u8]) -> Option<()> {
        self.head.advance(&mut &row[..])?;
        // With thousands of blocks, doubling each one's capacity would waste much memory.
        self.rows.reserve_exact(row.len());
        self.rows.extend_from_slice(row);
        if self.rows.len() >= PAGE_BYTES {
            self.pages.push(std::mem::take(&mut self.rows).into());
        }
        self.ticks += 1;
        Some(())
    }

    /// Drops the rows, and keeps the latest values.
    pub(crate) fn clear_rows(&mut self) {
        self.base = self.head.clone().into();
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

    /// A device's readings in the newest tick.
    pub(crate) fn latest(&self, device: DeviceCells) -> Readings {
        device.readings(|cell| self.head.cell(cell))
    }

    pub(crate) fn samples(&self) -> Samples {
        let mut cursor = Cursor::clone(&self.base);
        let room = || Vec::with_capacity(self.ticks as usize);
        let mut series: Vec<_> = std::iter::repeat_with(room).take(self.layout.cells()).collect();
        let mut times_ms = Vec::new();
        for mut rows in self.pages.iter().map(|page| &page[..]).chain([&self.rows[..]]) {
            while cursor.advance(&mut rows).is_some() {
                times_ms.push(cursor.time_ms);
                series
                    .iter_mut()
                    .enumerate()
                    .for_each(|(cell, series)| series.push(cursor.cell(cell)));
            }
        }
        Samples { layout: Layout::clone(&self.layout), times_ms, series }
    }
}

impl Cursor {
    fn advance(&mut self, row: &mut &[u8]) -> Option<()> {
        self.time_ms = self.time_ms.wrapping_add(read_number(row)?);
        if *row.split_off_first()? != 0 {
            self.known = read_bitmap(row, self.values.len())?.to_vec();
        }
        for cell in set_bits(read_bitmap(row, self.values.len())?) {
            let value = self.values.get_mut(cell)?;
            *value = value.wrapping_add(read_number(row)?);
        }
        Some(())
    }

    fn cell(&self, cell: usize) -> Option<i64> {
        self.values.get(cell).copied().filter(|_| is_set(&self.known, cell))
    }
}
