//! The report for programs: typed values by symbolic name.

use gpuinv_model::{Column, Table, Value, ValueType};

use super::{DeviceReport, PlatformReport, Report};
use crate::sources::opencl::properties::{Answers, DEVICE, LOADER, PLATFORM, Property};

pub(super) fn document(report: &Report) -> Value {
    let device = |(index, device): (usize, &DeviceReport)| {
        let head = [
            ("index", index.into()),
            ("name", (&device.name).into()),
            ("error", (&device.error).into()),
        ];
        Value::record(head.into_iter().chain(entries(&device.properties, DEVICE)))
    };
    let platform = |PlatformReport { platform, devices }: &PlatformReport| {
        let head = [
            ("name", (&platform.name).into()),
            ("driver", platform.driver.to_string().into()),
            ("error", platform.device_count.as_ref().err().into()),
        ];
        let devices = ("devices", devices.iter().enumerate().map(device).collect());
        let entries = entries(&platform.properties, PLATFORM);
        Value::record(head.into_iter().chain(entries).chain([devices]))
    };
    Value::record([
        ("platforms", report.platforms.iter().map(platform).collect()),
        ("loader", Value::record(entries(&report.loader, LOADER))),
        ("failures", report.failures.iter().collect()),
    ])
}

/// A property that failed is null in `properties`, and has its reason in `errors`.
fn entries(answers: &Answers, table: &'static [Property]) -> [(&'static str, Value); 2] {
    let values = (answers.decoded(table))
        .map(|(property, decoded)| (property.name, decoded.ok().map(|it| it.value).into()));
    let errors = (answers.decoded(table))
        .filter_map(|(property, decoded)| Some((property.name, decoded.err()?.into())));
    [("properties", Value::record(values)), ("errors", Value::record(errors))]
}

/// One row for each property of each platform and device. A platform's own rows have no index.
pub(super) fn table(report: &Report) -> Table {
    let mut rows = Vec::new();
    for PlatformReport { platform, devices } in &report.platforms {
        let device_rows = (devices.iter().enumerate())
            .map(|(index, device)| (Some(index), &device.properties, DEVICE));
        let platform_row = (None, &platform.properties, PLATFORM);
        for (index, answers, table) in [platform_row].into_iter().chain(device_rows) {
            rows.extend(answers.decoded(table).map(|(property, decoded)| {
                let error = decoded.as_ref().err().into();
                vec![
                    (&platform.name).into(),
                    index.into(),
                    property.name.into(),
                    decoded.ok().map(|decoded| decoded.value).into(),
                    Some(property.unit).filter(|unit| !unit.is_empty()).into(),
                    error,
                ]
            }));
        }
    }
    let names = ["platform", "index", "property", "value", "unit", "error"];
    Table { columns: names.map(|name| Column::new(name, ValueType::Unspecified)).into(), rows }
}
