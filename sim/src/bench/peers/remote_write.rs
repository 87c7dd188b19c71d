//! Version 1 of Prometheus' remote write protocol, which both peers take.

use prost::Message;
use reqwest::RequestBuilder;

use super::series::{Device, Tick};

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    time_ms: i64,
}

/// The values are the integers that gpuinv stores, which compress better than fractions would.
pub(super) fn fill(
    request: RequestBuilder,
    devices: &[Device],
    ticks: &[Tick],
) -> anyhow::Result<RequestBuilder> {
    let mut series = Vec::new();
    for (at, device) in devices.iter().enumerate() {
        for metric in device.class.metrics() {
            let sample = |(time_ms, readings): &Tick| {
                Some(Sample { value: readings.get(at)?[metric]? as f64, time_ms: *time_ms })
            };
            let samples: Vec<_> = ticks.iter().filter_map(sample).collect();
            let name = [("__name__", device.series_name(metric))];
            let labels = name.iter().chain(&device.labels);
            let labels = labels
                .map(|(name, value)| Label { name: (*name).to_owned(), value: value.clone() });
            series.extend(
                (!samples.is_empty()).then(|| Series { labels: labels.collect(), samples }),
            );
        }
    }
    let body = snap::raw::Encoder::new().compress_vec(&WriteRequest { series }.encode_to_vec())?;
    let request = request
        .header("content-type", "application/x-protobuf")
        .header("content-encoding", "snappy");
    Ok(request.header("x-prometheus-remote-write-version", "0.1.0").body(body))
}
