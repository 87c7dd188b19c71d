//! Samples as one line of bars for each metric of each GPU.

use gpuinv_model::{Column, Table, Value, time};
use gpuinv_terminal::{escape, human};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const FEWEST_BARS: usize = 10;
/// Beside a line of bars stand its name and its last value, and where there is room three more figures.
const BESIDE_THE_BARS: usize = 26;
const FOR_MORE_FIGURES: usize = 30;
/// The time, the node and the address.
const BEFORE_THE_METRICS: usize = 3;

/// One GPU's rows.
struct Series<'a> {
    node: &'a Value,
    pci: &'a Value,
    rows: Vec<(i64, &'a [Value])>,
}

/// `table` has the time, node and address in its first columns, and then metrics.
pub(crate) fn sparklines(table: &Table) -> String {
    let gpus = by_gpu(table);
    let times = gpus.iter().flat_map(|gpu| &gpu.rows).map(|&(time_ms, _)| time_ms);
    let (first_ms, last_ms) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
    let room = human::terminal_width().unwrap_or(120).saturating_sub(BESIDE_THE_BARS);
    let room_with_more = room.checked_sub(FOR_MORE_FIGURES).filter(|&room| room >= FEWEST_BARS);
    let most_rows = gpus.iter().map(|gpu| gpu.rows.len()).max().unwrap_or(1);
    let width = room_with_more.unwrap_or(room).clamp(FEWEST_BARS, 120).min(most_rows);
    let bucket = |time_ms: i64| {
        let (elapsed, period) = (time_ms.abs_diff(first_ms), last_ms.abs_diff(first_ms));
        (u128::from(elapsed) * width as u128 / (u128::from(period) + 1)) as usize
    };
    let mut text = format!("{} to {}\n", time::local(first_ms, false), time::local(last_ms, false));
    for Series { node, pci, rows } in gpus {
        let mut lines: Vec<Vec<_>> =
            vec![["", "", "MIN", "MEAN", "MAX", "LAST"].map(str::to_owned).into()];
        for (at, column) in table.columns.iter().enumerate().skip(BEFORE_THE_METRICS) {
            let point = |&(time_ms, row): &(i64, &[Value])| {
                Some((bucket(time_ms), row.get(at)?.as_number()?))
            };
            lines.extend(line(column, &Vec::from_iter(rows.iter().filter_map(point)), width));
        }
        if room_with_more.is_none() {
            lines.iter_mut().for_each(|cells| drop(cells.drain(2..5)));
        }
        let grid = human::grid(lines, |at| at >= 2);
        text += &format!("\n{}\n{grid}", escape(&format!("{node}/{pci}")));
    }
    text
}

fn by_gpu(table: &Table) -> Vec<Series<'_>> {
    let mut gpus: Vec<Series> = Vec::new();
    for row in &table.rows {
        let [Value::Time(time_ms), node, pci, ..] = &row[..] else { continue };
        // Rows come node by node, so their GPU is among the last.
        match gpus.iter_mut().rev().find(|gpu| (gpu.node, gpu.pci) == (node, pci)) {
            Some(gpu) => gpu.rows.push((*time_ms, row)),
            None => gpus.push(Series { node, pci, rows: vec![(*time_ms, row)] }),
        }
    }
    gpus
}

/// A bucket without a value is a gap. Bars start at 0, so that noise does not look like change.
fn line(column: &Column, points: &[(usize, f64)], width: usize) -> Option<Vec<String>> {
    let values = || points.iter().map(|&(_, value)| value);
    let (least, most) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
    let (mean, last) = (values().sum::<f64>() / points.len() as f64, values().next_back()?);
    let top = if column.unit == "%" { 100.0 } else { most.max(f64::MIN_POSITIVE) };
    let mut buckets = vec![(0.0, 0u32); width];
    for &(at, value) in points {
        let (sum, count) = &mut buckets[at];
        *sum += value;
        *count += 1;
    }
    let bar = |(sum, count): (f64, u32)| match count {
        0 => ' ',
        _ => BARS[((sum / f64::from(count) / top * 7.0).round() as usize).min(7)],
    };
    let mut cells =
        vec![format!("  {}", escape(&column.name)), buckets.into_iter().map(bar).collect()];
    cells.extend([least, mean, most, last].map(|figure| human::cell(column, &figure.into())));
    Some(cells)
}

#[cfg(test)]
mod tests {
    use gpuinv_model::Metric;

    use super::*;

    #[test]
    fn unknown_is_a_gap_and_zero_is_a_bar() {
        let cells =
            line(&Metric::Util.column(), &[(0, 0.0), (2, 100.0), (3, 40.0), (3, 80.0)], 4).unwrap();
        assert_eq!(cells, ["  util", "▁ █▅", "0%", "55%", "100%", "80%"]);
    }
}
