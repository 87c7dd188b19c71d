//! The dashboard's files. They are the same for everyone; the page gets its data from `/v1/`.

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::net::HttpError;

/// The page may load its own files and call this server, and cannot turn text into markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../dashboard/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../../../dashboard/index.html");
const FILES: &[(&str, &str)] = embedded![
    "api/calls.js",
    "api/records.js",
    "api/token.js",
    "api/transport.js",
    "card/chart.js",
    "card/page.js",
    "card/samples.js",
    "events/list.js",
    "events/page.js",
    "fleet/colourings.js",
    "fleet/layout.js",
    "fleet/map.js",
    "fleet/page.js",
    "fleet/painting.js",
    "fleet/totals.js",
    "icon.svg",
    "main.js",
    "node/drawing.js",
    "node/links.js",
    "node/page.js",
    "node/tree.js",
    "parts/dom.js",
    "parts/facts.js",
    "parts/filter.js",
    "parts/findings.js",
    "parts/format.js",
    "parts/marks.js",
    "parts/standing.js",
    "parts/widgets.js",
    "refresher.js",
    "sign-in.js",
    "styles/base.css",
    "styles/drawings.css",
    "styles/parts.css",
    "view.js",
];

pub(super) async fn page() -> Response {
    answer("text/html; charset=utf-8", PAGE)
}

pub(super) async fn file(Path(wanted): Path<String>) -> Response {
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return HttpError::new(StatusCode::NOT_FOUND, "the dashboard has no such file")
            .into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    answer(content_type, text)
}

fn answer(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old and new files must not mix.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
