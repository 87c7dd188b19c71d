//! A file of answers has a command's arguments on its first line, and then the rows that it printed.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::Site;

pub(super) fn ask(site: &Site, question: &str) -> Vec<Value> {
    match site.json(&Vec::from_iter(question.split(' '))) {
        Value::Array(rows) => rows,
        document => vec![document],
    }
}

pub(super) fn keep(file: &Path, question: &str, rows: &[Value]) {
    assert!(!rows.is_empty(), "`{question}` would prove nothing");
    let lines = [&json!(question)]
        .into_iter()
        .chain(rows)
        .map(|line| format!("{line}\n"))
        .collect::<String>();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, lines).unwrap();
}

pub(super) fn check(file: &Path, ask: impl FnOnce(&str) -> Vec<Value>) {
    let text = fs::read_to_string(file).unwrap();
    let mut lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let answer = ask(lines.next().unwrap().as_str().unwrap());
    let difference = difference(&lines.collect(), &answer.into());
    assert_eq!(difference, None, "in {}", file.display());
}

/// The first place at which `now` lacks something that was kept. It may have more fields.
fn difference(kept: &Value, now: &Value) -> Option<String> {
    match (kept, now) {
        (Value::Object(kept), Value::Object(now)) => kept.iter().find_map(|(name, kept)| {
            let within = now.get(name).map_or(Some(" is gone".into()), |now| difference(kept, now));
            Some(format!(".{name}{}", within?))
        }),
        (Value::Array(kept), Value::Array(now)) if kept.len() != now.len() => {
            Some(format!(" had {} items, and has {}", kept.len(), now.len()))
        }
        (Value::Array(kept), Value::Array(now)) => (0..kept.len())
            .find_map(|at| Some(format!("[{at}]{}", difference(&kept[at], &now[at])?))),
        _ => (kept != now).then(|| format!(" was {kept}, and is {now}")),
    }
}

#[test]
fn only_a_new_field_is_no_difference() {
    let from_kept = |now| difference(&json!([{"a": null, "b": [1]}]), &now);
    assert_eq!(from_kept(json!([{"a": null, "b": [1], "c": 2}])), None);
    assert_eq!(from_kept(json!([{"b": [1]}])).unwrap(), "[0].a is gone");
    assert_eq!(from_kept(json!([{"a": null, "b": [2]}])).unwrap(), "[0].b[0] was 1, and is 2");
    assert_eq!(from_kept(json!([])).unwrap(), " had 1 items, and has 0");
}
