//! Samples as one line of bars for each metric of each GPU.

use std::ops::RangeInclusive;

use gpuinv_model::{Column, Table, Value, time};
use gpuinv_terminal::{escape, fit::GAP, human};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MIN_BARS: usize = 10;
const MAX_BARS: usize = 120;
const WIDTH_OF_A_PIPE: usize = 120;
/// The summary figures. A narrow terminal drops them from the first.
const FIGURES: [&str; 4] = ["MIN", "MEAN", "MAX", "LAST"];
/// How many columns come before the metrics: the time, the node and the address.
const BEFORE_THE_METRICS: usize = 3;

/// One GPU's rows.
struct Series<'a> {
    node: &'a Value,
    pci: &'a Value,
    rows: Vec<(i64, &'a [Value])>,
}

/// One metric of one GPU.
struct Line {
    name: String,
    points: Vec<(i64, f64)>,
    /// What a full bar stands for. Bars start at 0, so that noise does not look like change.
    top: f64,
    figures: [String; FIGURES.len()],
}

/// `table` has the time, node and address in its first columns, and then metrics.
pub(crate) fn sparklines(table: &Table) -> String {
    within(table, human::terminal_width().unwrap_or(WIDTH_OF_A_PIPE))
}

fn within(table: &Table, room: usize) -> String {
    let gpus = by_gpu(table);
    let times = gpus.iter().flat_map(|gpu| &gpu.rows).map(|&(time_ms, _)| time_ms);
    let period = times.clone().min().unwrap_or(0)..=times.max().unwrap_or(0);
    let lines = Vec::from_iter(gpus.iter().map(|gpu| gpu.lines(table)));
    let (left_out, room_for_bars) = layout(lines.iter().flatten(), room);
    let width = room_for_bars.min(gpus.iter().map(|gpu| gpu.rows.len()).max().unwrap_or(1));
    let [first, last] = [period.start(), period.end()].map(|&time_ms| time::local(time_ms, false));
    let mut text = human::wrapped(&format!("{first} to {last}"), room);
    for (Series { node, pci, .. }, lines) in gpus.iter().zip(&lines) {
        let headings = ["", ""].iter().chain(&FIGURES[left_out..]).map(ToString::to_string);
        let cells = lines.iter().map(|line| {
            [&[line.name.clone(), line.bars(&period, width)], &line.figures[left_out..]].concat()
        });
        let grid = human::grid([headings.collect()].into_iter().chain(cells), |at| at >= 2);
        text += &format!("\n{}\n{grid}", escape(&format!("{node}/{pci}")));
    }
    text
}

/// How many of the figures are left out, and how many bars there is room for then.
fn layout<'a>(lines: impl Iterator<Item = &'a Line> + Clone, room: usize) -> (usize, usize) {
    let names = lines.clone().map(|line| line.name.chars().count()).max().unwrap_or(0);
    let figure = |at: usize| {
        let widths = lines.clone().map(|line| line.figures[at].chars().count());
        GAP + widths.fold(FIGURES[at].len(), usize::max)
    };
    let bars = |left_out: usize| {
        room.saturating_sub(names + GAP + (left_out..FIGURES.len()).map(figure).sum::<usize>())
    };
    let most = FIGURES.len() - 1;
    let left_out = (0..most).find(|&left_out| bars(left_out) >= MIN_BARS).unwrap_or(most);
    (left_out, bars(left_out).clamp(1, MAX_BARS))
}

fn by_gpu(table: &Table) -> Vec<Series<'_>> {
    let mut gpus: Vec<Series> = Vec::new();
    for row in &table.rows {
        let [Value::Time(time_ms), node, pci, ..] = &row[..] else { continue };
        // Rows come node by node, so a row's GPU is among the last ones seen.
        match gpus.iter_mut().rev().find(|gpu| (gpu.node, gpu.pci) == (node, pci)) {
            Some(gpu) => gpu.rows.push((*time_ms, row)),
            None => gpus.push(Series { node, pci, rows: vec![(*time_ms, row)] }),
        }
    }
    gpus
}

impl Series<'_> {
    fn lines(&self, table: &Table) -> Vec<Line> {
        let line = |(at, column): (usize, &Column)| {
            let point =
                |&(time_ms, row): &(i64, &[Value])| Some((time_ms, row.get(at)?.as_number()?));
            Line::new(column, self.rows.iter().filter_map(point).collect())
        };
        table.columns.iter().enumerate().skip(BEFORE_THE_METRICS).filter_map(line).collect()
    }
}

impl Line {
    fn new(column: &Column, points: Vec<(i64, f64)>) -> Option<Self> {
        let values = || points.iter().map(|&(_, value)| value);
        let (least, most) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        let (mean, last) = (values().sum::<f64>() / points.len() as f64, values().next_back()?);
        Some(Self {
            name: format!("  {}", escape(&column.name)),
            top: if column.unit == "%" { 100.0 } else { most.max(f64::MIN_POSITIVE) },
            figures: [least, mean, most, last].map(|figure| human::cell(column, &figure.into())),
            points,
        })
    }

    /// A stretch without a value is a gap.
    fn bars(&self, period: &RangeInclusive<i64>, width: usize) -> String {
        let since_start = |time_ms: i64| u128::from(time_ms.abs_diff(*period.start()));
        let mut buckets = vec![(0.0, 0u32); width];
        for &(time_ms, value) in &self.points {
            let at = since_start(time_ms) * width as u128 / (since_start(*period.end()) + 1);
            let (sum, count) = &mut buckets[at as usize];
            *sum += value;
            *count += 1;
        }
        let bar = |(sum, count): (f64, u32)| match count {
            0 => ' ',
            _ => BARS[((sum / f64::from(count) / self.top * 7.0).round() as usize).min(7)],
        };
        buckets.into_iter().map(bar).collect()
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_model::Metric;

    use super::*;

    #[test]
    fn unknown_is_a_gap_and_zero_is_a_bar() {
        let points = vec![(0, 0.0), (2, 100.0), (3, 40.0), (3, 80.0)];
        let line = Line::new(&Metric::Util.column(), points).unwrap();
        assert_eq!(line.name, "  util");
        assert_eq!(line.bars(&(0..=3), 4), "▁ █▅");
        assert_eq!(line.figures, ["0%", "55%", "100%", "80%"]);
    }

    #[test]
    fn long_names_and_figures_fit_the_terminal() {
        let metrics = [Metric::Energy, Metric::EccUncorrectedLifetime].map(Metric::column);
        let columns = vec![Metric::Util.column(); BEFORE_THE_METRICS].into_iter().chain(metrics);
        let row = |at| vec![Value::Time(at), "n".into(), "0".into(), 1e8.into(), 7.0.into()];
        let table = Table { columns: columns.collect(), rows: (0..200).map(row).collect() };
        for room in [44, 60, 100] {
            let text = within(&table, room);
            assert_eq!(text.lines().map(|line| line.chars().count()).max(), Some(room), "{text}");
            assert_eq!(text.contains("MEAN"), room == 100, "{text}");
        }
    }
}
