//! The report in the format of `clinfo --raw`, for scripts that parse it.

use gpuinv_terminal::escape;

use super::{PlatformReport, Report};
use crate::sources::opencl::properties::{Answers, DEVICE, LOADER, PLATFORM, Property};

pub(super) fn text(report: &Report) -> String {
    let mut text = line("", "#PLATFORMS", &report.platforms.len().to_string());
    for PlatformReport { platform, .. } in &report.platforms {
        text += &(lines("", &platform.properties, PLATFORM) + "\n");
    }
    let suffixes: Vec<_> = report.platforms.iter().enumerate().map(suffix).collect();
    let tags = suffixes.iter().zip(&report.platforms);
    let widths =
        tags.clone().map(|(suffix, it)| format!("[{suffix}/{}]  ", it.devices.len()).len());
    let width = widths.max().unwrap_or(0);
    for (suffix, PlatformReport { platform, devices }) in tags {
        let tag = |device: &str| format!("{:width$}", format!("[{suffix}/{device}]"));
        let name = platform.properties.raw(PLATFORM, "CL_PLATFORM_NAME");
        text += &line(&tag("*"), "  CL_PLATFORM_NAME", name.as_ref().unwrap_or(&platform.name));
        text += &match &platform.device_count {
            Ok(count) => line(&tag("*"), "#DEVICES", &count.to_string()),
            Err(error) => line(&tag("*"), "#DEVICES", &format!("<{error}>")),
        };
        for (index, device) in devices.iter().enumerate() {
            let tag = tag(&index.to_string());
            if let Some(error) = &device.error {
                text += &line(&tag, "  CL_DEVICE_NAME", &format!("<{error}>"));
            }
            text += &(lines(&tag, &device.properties, DEVICE) + "\n");
        }
    }
    text + &lines("[OCLICD/*] ", &report.loader, LOADER)
}

fn suffix((position, report): (usize, &PlatformReport)) -> String {
    let suffix = report.platform.properties.raw(PLATFORM, "CL_PLATFORM_ICD_SUFFIX_KHR");
    // No real suffix is this long. The limit bounds the width of every line.
    let suffix = suffix.as_deref().map(|suffix| gpuinv_model::text::truncate(suffix, 64));
    suffix.map_or_else(|| format!("P{position}"), |suffix| escape(suffix).into_owned())
}

fn lines(tag: &str, answers: &Answers, table: &'static [Property]) -> String {
    let lines = answers.decoded(table).map(|(property, decoded)| {
        let value = decoded.map_or_else(|error| format!("<{error}>"), |decoded| decoded.raw);
        line(tag, &format!("  {}", property.name), &value)
    });
    lines.collect()
}

fn line(tag: &str, name: &str, value: &str) -> String {
    format!("{tag}{name:48}  {}\n", escape(value))
}
