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
    "api/clock.js",
    "api/names.js",
    "api/records.js",
    "api/token.js",
    "api/transport.js",
    "card/page.js",
    "card/tests.js",
    "charts/axes.js",
    "charts/bars.js",
    "charts/lines.js",
    "charts/notes.js",
    "charts/samples.js",
    "events/list.js",
    "events/page.js",
    "fleet/colourings.js",
    "fleet/groups.js",
    "fleet/layout.js",
    "fleet/map.js",
    "fleet/page.js",
    "fleet/painting.js",
    "fleet/totals.js",
    "gpus/page.js",
    "gpus/table.js",
    "icon.svg",
    "jobs/job.js",
    "jobs/list.js",
    "jobs/page.js",
    "jobs/samples.js",
    "jobs/table.js",
    "jobs/totals.js",
    "jobs/user.js",
    "main.js",
    "node/drawing.js",
    "node/links.js",
    "node/page.js",
    "node/ports.js",
    "node/tree.js",
    "parts/cache.js",
    "parts/controls.js",
    "parts/dom.js",
    "parts/facts.js",
    "parts/findings.js",
    "parts/format.js",
    "parts/marks.js",
    "parts/periods.js",
    "parts/standing.js",
    "parts/table.js",
    "parts/widgets.js",
    "refresher.js",
    "reports/calendar.js",
    "reports/page.js",
    "reports/sections.js",
    "search.js",
    "sign-in.js",
    "styles/base.css",
    "styles/charts.css",
    "styles/drawings.css",
    "styles/parts.css",
    "styles/tables.css",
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
