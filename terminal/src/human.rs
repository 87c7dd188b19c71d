//! Values and tables for people.

use comfy_table::{CellAlignment, ColumnConstraint, Width, presets};
use gpuinv_model::{Column, Table, Value, ValueType, time};

use crate::{
    escape,
    fit::{self, Need},
    tty,
};

/// What stands in for a value that is not known.
const UNKNOWN: &str = "-";
/// What stands in for a list that is known to be empty.
const NONE: &str = "none";

/// `None` when standard output is no terminal.
pub fn terminal_width() -> Option<usize> {
    tty::width_of(std::io::stdout())
}

/// Aligned columns under their names, which fit the terminal if there is one.
pub fn table(table: &Table) -> String {
    table_within(table, terminal_width())
}

/// Long text wraps within its column. Columns that still have no room are named below the table.
pub(crate) fn table_within(table: &Table, room: Option<usize>) -> String {
    let mut columns: Vec<_> = (0..table.columns.len()).map(|at| column_texts(table, at)).collect();
    let needs = table.columns.iter().zip(&columns);
    let needs =
        needs.map(|(column, cells)| Need::measure(&column.name, cells.iter().map(String::as_str)));
    let widths = room.map(|room| fit::widths(&Vec::from_iter(needs), room));
    let (shown, left_out): (Vec<_>, Vec<_>) =
        (0..columns.len()).partition(|&at| widths.as_ref().is_none_or(|all| all[at].is_some()));

    let rows = (0..=table.rows.len())
        .map(|row| shown.iter().map(|&at| std::mem::take(&mut columns[at][row])).collect());
    let numeric = |at: usize| is_numeric(table, shown[at]);
    let text = grid_within(rows, numeric, widths.into_iter().flatten().flatten());
    if left_out.is_empty() {
        return text;
    }
    let names: Vec<_> = left_out.iter().map(|&at| escape(&table.columns[at].name)).collect();
    let remark = format!("No room for {}; a pipe gets all.", names.join(", "));
    text + &wrapped(&remark, room.unwrap_or(usize::MAX))
}

fn values(table: &Table, at: usize) -> impl Iterator<Item = &Value> + Clone {
    table.rows.iter().filter_map(move |row| row.get(at))
}

pub(crate) fn is_numeric(table: &Table, at: usize) -> bool {
    values(table, at).any(|value| value.as_number().is_some())
}

/// A column's heading, and then its cells.
fn column_texts(table: &Table, at: usize) -> Vec<String> {
    let column = &table.columns[at];
    let with_millis = column.name == "time" && shares_a_second(values(table, at));
    let cells = table.rows.iter().map(|row| match row.get(at) {
        Some(Value::Time(time_ms)) if with_millis => time::local(*time_ms, true),
        value => value.map(|value| cell(column, value)).unwrap_or_default(),
    });
    [escape(&column.name).to_uppercase()].into_iter().chain(cells).collect()
}

/// One line, which must be escaped already, as several of at most `width`.
pub fn wrapped(line: &str, width: usize) -> String {
    grid_within([vec![line.to_owned()]], |_| false, [width])
}

/// An escaped line after `lead`. On a terminal it wraps, and goes on below its own start.
pub fn hanging(lead: &str, line: &str) -> String {
    hanging_within(lead, line, terminal_width())
}

fn hanging_within(lead: &str, line: &str, room: Option<usize>) -> String {
    let Some(room) = room else { return format!("{lead}{line}\n") };
    let (text, blank) =
        (wrapped(line, room.saturating_sub(lead.len()).max(1)), " ".repeat(lead.len()));
    let leads = [lead].into_iter().chain(std::iter::repeat(blank.as_str()));
    leads.zip(text.lines()).map(|(lead, line)| format!("{lead}{line}\n")).collect()
}

/// Lines of aligned cells, which must be escaped already.
pub fn grid(
    rows: impl IntoIterator<Item = Vec<String>>,
    right_aligned: impl Fn(usize) -> bool,
) -> String {
    grid_within(rows, right_aligned, [])
}

pub(crate) fn grid_within(
    rows: impl IntoIterator<Item = Vec<String>>,
    right_aligned: impl Fn(usize) -> bool,
    widths: impl IntoIterator<Item = usize>,
) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).add_rows(rows);
    let mut widths = widths.into_iter();
    for (at, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((0, fit::GAP as u16));
        if let Some(width) =
            widths.next().and_then(|width| width.saturating_add(fit::GAP).try_into().ok())
        {
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(width)));
        }
        if right_aligned(at) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Whether neighbouring times differ by less than a second, so that seconds would not tell them apart.
fn shares_a_second<'a>(values: impl Iterator<Item = &'a Value> + Clone) -> bool {
    values.clone().zip(values.skip(1)).any(|pair| match pair {
        (Value::Time(a), Value::Time(b)) => (1..1000).contains(&a.abs_diff(*b)),
        _ => false,
    })
}

/// One value with its unit, rounded and safe to print.
pub fn cell(column: &Column, value: &Value) -> String {
    let with_unit = |number: String| match column.unit.as_str() {
        "" => number,
        unit @ ("%" | "°C") => format!("{number}{unit}"),
        unit => format!("{number} {}", escape(unit)),
    };
    match value {
        Value::Unknown => UNKNOWN.to_owned(),
        Value::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::Integer(count) if column.value_type == ValueType::Bytes => bytes(*count as f64),
        Value::Number(count) if column.value_type == ValueType::Bytes => bytes(*count),
        Value::Integer(seconds @ 120..) if column.unit == "s" => {
            time::rounded(seconds.saturating_mul(time::SECOND))
        }
        Value::Integer(integer) => with_unit(integer.to_string()),
        Value::Number(number) => with_unit(rounded(*number)),
        Value::Time(time_ms) if column.name == "last_seen" => {
            format!("{} ago", time::rounded(time::now_ms().saturating_sub(*time_ms)))
        }
        Value::Time(time_ms) => time::local(*time_ms, false),
        Value::List(items) if items.is_empty() => NONE.to_owned(),
        Value::Record(entries) if entries.is_empty() => NONE.to_owned(),
        Value::List(views) if column.name == "opencl" => {
            views.iter().map(opencl_view).collect::<Vec<_>>().join(", ")
        }
        _ => escape(&value.to_string()).into_owned(),
    }
}

/// `PLATFORM:INDEX`, which are a view's first two entries.
fn opencl_view(view: &Value) -> String {
    let Value::Record(entries) = view else { return UNKNOWN.to_owned() };
    let names: Vec<_> = entries.iter().take(2).map(|(_, value)| value.to_string()).collect();
    escape(&names.join(":")).into_owned()
}

/// Three significant digits, but never fewer than the whole part has.
fn rounded(number: f64) -> String {
    let decimals = match number.abs() {
        100.0.. => return format!("{number:.0}"),
        10.0.. => 1,
        1.0.. => 2,
        // Such as a bit error rate.
        f64::MIN_POSITIVE..1e-6 => return format!("{number:.1e}"),
        _ => 3,
    };
    format!("{number:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn bytes(count: f64) -> String {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = (1..UNITS.len()).take_while(|&power| count >= 1024f64.powi(power as i32)).count();
    format!("{} {}", rounded(count / 1024f64.powi(power as i32)), UNITS[power])
}

#[cfg(test)]
mod tests {
    use gpuinv_model::Metric;

    use super::*;

    #[test]
    fn numbers_carry_their_unit_and_unknown_is_not_zero() {
        let metrics = [Metric::Util, Metric::MemoryUsed, Metric::Power];
        let row = |stored: [Option<i64>; 3]| {
            metrics.iter().zip(stored).map(|(m, v)| m.value(v)).collect()
        };
        let table = Table {
            columns: metrics.map(Metric::column).into(),
            rows: vec![
                row([Some(0), Some(85_520_809_984), Some(72_174)]),
                row([None, Some(0), Some(700_000)]),
            ],
        };
        let expected =
            ["UTIL  MEMORY_USED   POWER", "  0%     79.6 GiB  72.2 W", "   -          0 B   700 W"];
        assert_eq!(table_within(&table, None).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_long_line_goes_on_below_its_start_but_not_in_a_pipe() {
        let within = |room| hanging_within("Do:  ", "reseat the card", room);
        assert_eq!(within(Some(17)), "Do:  reseat the\n     card\n");
        assert_eq!(within(None), "Do:  reseat the card\n");
    }

    #[test]
    fn a_narrow_table_wraps_its_text_and_names_what_it_leaves_out() {
        let table = Table::from_records([Value::record([
            ("node", "gpu01".into()),
            ("uuid", "GPU-5eed0000-0000-0000-0000-000000000001".into()),
            ("summary", "the card in this slot has been replaced by 日本語".into()),
        ])]);
        let expected = [
            "NODE   SUMMARY",
            "gpu01  the card in this slot has been",
            "       replaced by 日本語",
            "No room for uuid; a pipe gets all.",
        ];
        assert_eq!(table_within(&table, Some(40)).lines().collect::<Vec<_>>(), expected);
        assert_eq!(table_within(&table, Some(200)), table_within(&table, None));
        for room in 0..120 {
            let text = table_within(&table, Some(room));
            let widest = text.lines().map(unicode_width::UnicodeWidthStr::width).max();
            assert!(widest <= Some(room.max(1)), "{room}:\n{text}");
        }
    }
}
