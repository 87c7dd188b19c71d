//! Helpers for the tests that keep the manual's reference tables in step with the code's own.

use std::{env, fs, path::Path};

/// A Markdown table.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let head = [headings, ["---"; N]].map(|cells| cells.map(str::to_owned));
    head.into_iter().chain(rows).map(line).collect()
}

/// Fails unless `docs/PAGE` has `text` between `<!-- generated: NAME -->` and `<!-- end -->`. With
/// `UPDATE_DOCS=1` it writes `text` there.
#[track_caller]
pub fn keep_current(page: &str, name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    // Lock the page, because tests run in parallel and some share a page.
    let file = fs::File::open(&path).expect(page);
    file.lock().expect(page);
    let old = fs::read_to_string(&path).expect(page);
    let opening = format!("<!-- generated: {name} -->\n");
    let (before, rest) = old.split_once(&opening).expect(&opening);
    let (_, after) = rest.split_once("<!-- end -->").expect("<!-- end -->");
    let new = format!("{before}{opening}{text}<!-- end -->{after}");
    if new != old {
        let may_update = env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1");
        assert!(
            may_update,
            "'{name}' in docs/{page} is outdated; run this test with UPDATE_DOCS=1"
        );
        fs::write(path, new).expect(page);
    }
}
