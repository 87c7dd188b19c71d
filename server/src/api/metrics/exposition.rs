//! Prometheus' text format. It is written here because OpenMetrics encoders add `_total` to the names
//! of counters, which dcgm-exporter's lack, and escape a GPU's labels anew for each of its metrics.

use std::fmt::Write;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
}

/// Labels as they stand between the braces.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn new<const N: usize>(pairs: [(&str, &str); N]) -> Self {
        pairs.into_iter().fold(Self::default(), |labels, (name, value)| labels.and(name, value))
    }

    pub(super) fn and(self, name: &str, value: &str) -> Self {
        let Self(mut text) = self;
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        for c in value.chars() {
            match c {
                '\\' | '"' => text.extend(['\\', c]),
                '\n' => text.push_str("\\n"),
                // The format has no escape for these, and people read it in terminals.
                c if c.is_control() => text.push(char::REPLACEMENT_CHARACTER),
                c => text.push(c),
            }
        }
        text.push('"');
        Self(text)
    }
}

/// A device's value for each of several metrics. A scrape holds all devices' at once, so it is compact.
pub(super) struct Device {
    labels: Labels,
    /// NaN is unknown.
    values: Box<[f64]>,
}

impl Device {
    pub(super) fn new(mut labels: Labels, values: impl Iterator<Item = Option<f64>>) -> Self {
        labels.0.shrink_to_fit();
        Self { labels, values: values.map(|value| value.unwrap_or(f64::NAN)).collect() }
    }

    pub(super) fn sample(&self, at: usize) -> Option<(&Labels, f64)> {
        Some((&self.labels, self.values[at])).filter(|(_, value)| !value.is_nan())
    }
}

#[derive(Default)]
pub(super) struct Page(pub String);

impl Page {
    /// All the samples of one metric, which must stand together.
    pub(super) fn family<'a>(
        &mut self,
        name: &str,
        kind: Kind,
        help: &str,
        samples: impl IntoIterator<Item = (&'a Labels, f64)>,
    ) {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
        };
        let page = &mut self.0;
        page.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        for (Labels(labels), value) in samples {
            match labels.is_empty() {
                true => page.push_str(name),
                false => page.extend([name, "{", labels, "}"]),
            }
            // Writing to a string cannot fail.
            let _ = writeln!(page, " {value}");
        }
    }

    pub(super) fn single(&mut self, name: &str, kind: Kind, help: &str, value: f64) {
        self.family(name, kind, help, [(&Labels::default(), value)]);
    }
}
