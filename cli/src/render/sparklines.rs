//! Samples as one line of bars for each metric of each GPU.

use gpuinv_model::{Column, Table, Value, time};
use gpuinv_terminal::{escape, human};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Beside a line of bars stand its name and four figures.
const BESIDE_THE_BARS: usize = 56;

/// `table` has the time, node and address in its first columns, and then metrics.
pub(crate) fn sparklines(table: &Table) -> String {
    let width =
        human::terminal_width().unwrap_or(120).saturating_sub(BESIDE_THE_BARS).clamp(10, 120);
    let time =
        |row: &[Value]| if let Some(&Value::Time(time_ms)) = row.first() { time_ms } else { 0 };
    let times = table.rows.iter().map(|row| time(row));
    let (first_ms, last_ms) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
    let mut gpus: Vec<(&[Value], Vec<&Vec<Value>>)> = Vec::new();
    for row in table.rows.iter().filter(|row| row.len() >= 3) {
        match gpus.iter_mut().rev().find(|(place, _)| *place == &row[1..3]) {
            Some((_, rows)) => rows.push(row),
            None => gpus.push((&row[1..3], vec![row])),
        }
    }
    let width = width.min(gpus.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0)).max(1);
    let bucket = |row: &[Value]| {
        (i128::from(time(row) - first_ms) * width as i128 / i128::from(last_ms - first_ms + 1))
            as usize
    };
    let mut text = format!("{} to {}\n", time::local(first_ms, false), time::local(last_ms, false));
    for (place, rows) in gpus {
        let line = |(at, column): (usize, &Column)| {
            let points: Vec<_> = rows
                .iter()
                .filter_map(|row| Some((bucket(row), row.get(at)?.as_number()?)))
                .collect();
            line(column, &points, width)
        };
        let heading = ["", "", "MIN", "MEAN", "MAX", "LAST"].map(str::to_owned).into();
        let lines =
            [heading].into_iter().chain(table.columns.iter().enumerate().skip(3).filter_map(line));
        text += &format!(
            "\n{}\n{}",
            escape(&format!("{}/{}", place[0], place[1])),
            human::grid(lines, |at| at >= 2)
        );
    }
    text
}

/// A bucket without a value is a gap. Bars start at 0, so that noise does not look like change.
fn line(column: &Column, points: &[(usize, f64)], width: usize) -> Option<Vec<String>> {
    let values = points.iter().map(|&(_, value)| value);
    let (least, most, last) =
        (values.clone().reduce(f64::min)?, values.clone().reduce(f64::max)?, points.last()?.1);
    let top = if column.unit == "%" { 100.0 } else { most.max(f64::MIN_POSITIVE) };
    let mut buckets = vec![(0.0, 0.0); width];
    points
        .iter()
        .for_each(|&(at, value)| buckets[at] = (buckets[at].0 + value, buckets[at].1 + 1.0));
    let bar = |(sum, count): (f64, f64)| {
        if count == 0.0 { ' ' } else { BARS[((sum / count / top * 7.0).round() as usize).min(7)] }
    };
    let figures = [least, values.sum::<f64>() / points.len() as f64, most, last]
        .map(|figure| human::cell(column, &figure.into()));
    Some(
        [format!("  {}", escape(&column.name)), buckets.into_iter().map(bar).collect()]
            .into_iter()
            .chain(figures)
            .collect(),
    )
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
