//! The tables in docs/health.md.

use gpuinv_model::{
    docs::{keep_current, table},
    ranges, time,
};
use gpuinv_proto::v1::{Fault, Health};

use crate::{
    health::rules::RULES,
    policy::{Policy, XidClass},
    state::derived::counters::LIMITS,
};

#[test]
fn the_manual_has_the_rules() {
    let rows = RULES.iter().map(|rule| {
        let severity = match rule.severity {
            Health::Unspecified => "either".to_owned(),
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
        [
            "`reset`",
            "Critical, until a reboot, `gpuinv resolve`, or a pass of the [full tests](diagnostics.md#back-to-work)",
            &codes([reset; 2]),
        ],
        ["`reset` if it is logged as fatal, else `ignore`", "As above", &codes([ignore, reset])],
        ["`reboot`", "Critical, until a reboot or `gpuinv resolve`", &codes([reboot; 2])],
        ["`warning`", "A warning, until a day after the last, or a reboot", "All others"],
    ];
    let rows = rows.map(|row| row.map(str::to_owned));
    keep_current("health.md", "xids", &table(["Class", "Finding", "Codes"], rows));
}

#[test]
fn the_manual_has_the_limits_of_counters() {
    let rows = LIMITS.iter().map(|limit| {
        let rise = match limit.rise {
            1 => "any".to_owned(),
            rise => format!("{rise} in {}", time::rounded(limit.window_ms)),
        };
        let lasts =
            limit.lasts_ms().map_or("until the counter starts again".to_owned(), time::rounded);
        [format!("`{}`", limit.metric.name()), rise, lasts]
    });
    keep_current("health.md", "counters", &table(["Counter", "Rise", "The finding lasts"], rows));
}
