//! The report for people: labels and units under headings.

use gpuinv_model::{Column, Value, ValueType};
use gpuinv_terminal::{escape, human};

use super::{PlatformReport, Report};
use crate::sources::opencl::properties::{Answers, DEVICE, LOADER, PLATFORM, Property};

const LABEL_WIDTH: usize = 42;
/// A longer list gets a line for each item.
const MAX_LIST_WIDTH: usize = 52;

pub(super) fn text(report: &Report) -> String {
    let mut blocks = Vec::new();
    if report.platforms.is_empty() {
        blocks.push("No OpenCL platforms found.\n".to_owned());
    }
    for PlatformReport { platform, devices } in &report.platforms {
        let name = escape(&platform.name);
        let count = match &platform.device_count {
            Ok(count) => count.to_string(),
            Err(error) => format!("failed: {}", escape(error)),
        };
        blocks.push(
            format!("Platform {name}\n")
                + &lines(&platform.properties, PLATFORM, false)
                + &line("Driver", &escape(&platform.driver.to_string()))
                + &line("Devices", &count),
        );
        for (index, device) in devices.iter().enumerate() {
            let model = escape(device.name.as_deref().unwrap_or("unnamed"));
            let body = match &device.error {
                Some(error) => format!("  failed: {}\n", escape(error)),
                None => lines(&device.properties, DEVICE, true),
            };
            blocks.push(format!("Device {name}:{index}, {model}\n{body}"));
        }
    }
    let loader = lines(&report.loader, LOADER, false);
    if !loader.is_empty() {
        blocks.push(format!("ICD loader\n{loader}"));
    }
    blocks.join("\n")
}

fn lines(answers: &Answers, table: &'static [Property], with_sections: bool) -> String {
    let mut text = String::new();
    let mut section = "";
    for (property, decoded) in answers.decoded(table) {
        if with_sections && section != property.section {
            section = property.section;
            text += &format!("  {section}\n");
        }
        let value = match decoded {
            Ok(decoded) => value(&decoded.value, property.unit),
            Err(error) => format!("failed: {}", escape(&error)),
        };
        text += &line(property.label, &value);
    }
    text
}

fn line(label: &str, value: &str) -> String {
    let indented = value.replace('\n', &format!("\n    {:LABEL_WIDTH$}  ", ""));
    format!("    {label:LABEL_WIDTH$}  {indented}\n")
}

fn value(value: &Value, unit: &str) -> String {
    match value {
        Value::List(items) if items.is_empty() => "none".to_owned(),
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(|item| self::value(item, unit)).collect();
            let one_line = items.join(", ");
            if one_line.len() <= MAX_LIST_WIDTH { one_line } else { items.join("\n") }
        }
        Value::Record(entries) => {
            entries.iter().map(|(_, part)| self::value(part, "")).collect::<Vec<_>>().join(" ")
        }
        Value::Integer(bytes @ 1024..) if unit == "B" => {
            format!("{} ({bytes} B)", human::cell(&Column::new("", ValueType::Bytes), value))
        }
        _ => human::cell(&Column::new("", ValueType::Unspecified).in_unit(unit), value),
    }
}
