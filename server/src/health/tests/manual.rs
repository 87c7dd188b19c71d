//! The tables in docs/health.md.

use gpuinv_model::{
    docs::{keep_current, table},
    ranges,
};
use gpuinv_proto::v1::{Fault, Health};

use crate::{
    health::rules::RULES,
    policy::{Policy, XidClass},
};

#[test]
fn the_manual_has_the_rules() {
    let rows = RULES.iter().map(|rule| {
        let severity = match rule.severity {
            Health::Unspecified => "by [class](#xids)".to_owned(),
            severity => severity.name(),
        };
        let clearable = if rule.flags.clearable { "yes" } else { "" };
        [format!("`{}`", rule.name), severity, rule.found_when.to_owned(), clearable.to_owned()]
    });
    let text = table(["Rule", "Severity", "Found when", "Can be cleared"], rows);
    keep_current("health.md", "rules", &text);
}

#[test]
fn the_manual_has_the_classes_of_xids() {
    let class_of =
        |code, fatal| Policy::default().class_of(&Fault { code, fatal, ..Fault::default() });
    let codes = |classes| {
        let of_classes = |&code: &u32| [false, true].map(|fatal| class_of(code, fatal)) == classes;
        ranges::format(&(0..1000).filter(of_classes).collect()).replace(',', ", ")
    };
    let (ignore, reset, reboot) = (XidClass::Ignore, XidClass::Reset, XidClass::Reboot);
    let rows = [
        ["`ignore`", "None: it is an application's own fault, or a notice", &codes([ignore; 2])],
        ["`reset`", "Critical, until a reboot or `gpuinv resolve`", &codes([reset; 2])],
        ["`reset` if it is logged as fatal, else `ignore`", "As above", &codes([ignore, reset])],
        ["`reboot`", "As `reset`, and asks for a reboot", &codes([reboot; 2])],
        ["`warning`", "A warning, until a day after the last, or a reboot", "All others"],
    ];
    let rows = rows.map(|row| row.map(str::to_owned));
    keep_current("health.md", "xids", &table(["Class", "Finding", "Codes"], rows));
}
