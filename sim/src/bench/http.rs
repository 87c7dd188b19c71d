//! Asking the programs under measurement over plain HTTP.

use reqwest::{Client, RequestBuilder};

pub(super) fn client() -> reqwest::Result<Client> {
    Client::builder().tls_certs_only([]).no_proxy().build()
}

/// The body of a good answer.
pub(super) async fn text(request: RequestBuilder) -> anyhow::Result<String> {
    let answer = request.send().await?;
    let (status, url) = (answer.status(), answer.url().clone());
    let text = answer.text().await?;
    anyhow::ensure!(status.is_success(), "{url} answers {status}: {text}");
    Ok(text)
}

/// The sum of the series on a page of metrics whose lines begin so.
pub(super) fn sum_of(page: &str, start: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
