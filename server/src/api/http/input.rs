//! Reads a request's parameters: those of a POST from its JSON body, and the others from the query.

use axum::{
    RequestPartsExt,
    body::{Bytes, to_bytes},
    extract::{Query, RawPathParams, Request},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
};
use gpuinv_model::text::{closest, truncate};
use gpuinv_terminal::Encoding;
use http_body_util::LengthLimitError;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use super::output::ENCODINGS;
use crate::net::HttpError;

/// As for gRPC.
const MAX_BODY_BYTES: usize = 4 << 20;
/// An error may quote what was sent, which can be long.
const MAX_QUOTED_BYTES: usize = 600;

type Object = Map<String, Json>;

/// The parameters that a route takes.
pub(super) struct Signature {
    pub method: Method,
    pub summary: String,
    /// The schema of each, by name.
    pub in_path: Object,
    pub others: Object,
    pub required: Vec<Json>,
}

impl Signature {
    pub(super) fn new(method: Method, path: &str, schema: Json, gives_rows: bool) -> Self {
        let all = schema["properties"].as_object().cloned().unwrap_or_default();
        let (in_path, mut others): (Object, Object) =
            all.into_iter().partition(|(name, _)| path.contains(&format!("{{{name}}}")));
        if gives_rows {
            let names = ENCODINGS.map(|(_, name, _)| name);
            let help = "The answer's format. It goes before the header `Accept`";
            let format = json!({ "type": "string", "enum": names, "description": help });
            others.insert("format".to_owned(), format);
        }
        let summary = schema["description"].as_str().unwrap_or_default().to_owned();
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        Self { method, summary, in_path, others, required }
    }

    pub(super) fn has_body(&self) -> bool {
        self.method == Method::POST
    }

    pub(super) async fn read<P: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(P, Encoding), HttpError> {
        let (mut head, body) = request.into_parts();
        let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(unreadable_body)?;
        let mut given = match self.has_body() {
            true => self.read_body(&head, &body)?,
            false => self.read_query(&head, &body)?,
        };
        let encoding = match given.remove("format") {
            Some(name) => encoding_named(&name)?,
            None if self.others.contains_key("format") => accepted_encoding(&head.headers),
            None => Encoding::Json,
        };
        let in_path =
            head.extract::<RawPathParams>().await.map_err(|it| invalid(it.body_text()))?;
        given.extend(in_path.iter().map(|(name, value)| (name.to_owned(), value.into())));
        let parameters = serde_path_to_error::deserialize(Json::Object(given));
        Ok((parameters.map_err(|error| self.explain(&error))?, encoding))
    }

    fn read_body(&self, head: &Parts, body: &Bytes) -> Result<Object, HttpError> {
        if head.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(invalid("a POST takes its parameters as a JSON body, and not after '?'"));
        }
        if body.is_empty() {
            return Ok(Object::new());
        }
        // A page of another site can make a browser post a form or text, but not JSON.
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        if !media_type(content_type.unwrap_or_default()).eq_ignore_ascii_case("application/json") {
            return Err(HttpError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send the header `Content-Type: application/json`, as `curl --json` does",
            ));
        }
        // Editors on Windows begin a file with this mark.
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let given: Object = serde_json::from_slice(text)
            .map_err(|error| invalid(format!("the body is no JSON object: {error}")))?;
        given.keys().try_for_each(|name| self.schema_of(name).map(drop))?;
        Ok(given)
    }

    fn read_query(&self, head: &Parts, body: &Bytes) -> Result<Object, HttpError> {
        if !body.is_empty() {
            let method = &self.method;
            return Err(invalid(format!(
                "a {method} takes its parameters after '?', and has no body"
            )));
        }
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&head.uri)
            .map_err(|rejection| invalid(rejection.body_text()))?;
        let mut given = Object::new();
        for (name, text) in pairs {
            let wrong = |what| invalid(format!("{name}: write {what}, and not '{text}'"));
            let value = match query_type(self.schema_of(&name)?) {
                "array" => json!([text]),
                "boolean" => text.parse::<bool>().map_err(|_| wrong("true or false"))?.into(),
                "integer" => text.parse::<i64>().map_err(|_| wrong("a whole number"))?.into(),
                _ => text.into(),
            };
            match (given.get_mut(&name), value) {
                (None, value) => drop(given.insert(name, value)),
                (Some(Json::Array(earlier)), Json::Array(more)) => earlier.extend(more),
                _ => return Err(invalid(format!("{name}: give it only once"))),
            }
        }
        Ok(given)
    }

    fn schema_of(&self, name: &str) -> Result<&Json, HttpError> {
        self.others.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.others.keys().map(String::as_str));
            let hint = match closest(name, known.iter().copied()) {
                Some(meant) => format!("did you mean '{meant}'?"),
                None => format!("this route takes {}", known.join(", ")),
            };
            invalid(format!("there is no parameter '{}'; {hint}", truncate(name, 100)))
        })
    }

    fn explain(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> HttpError {
        match self.in_path.contains_key(&error.path().to_string()) {
            true => HttpError::new(StatusCode::NOT_FOUND, error.inner().to_string()),
            false => invalid(error.to_string()),
        }
    }
}

/// A schema's first type. The others, null and a text in place of a list, are for bodies alone.
pub(super) fn query_type(schema: &Json) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("string")
}

fn invalid(message: impl AsRef<str>) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, truncate(message.as_ref(), MAX_QUOTED_BYTES))
}

fn unreadable_body(error: axum::Error) -> HttpError {
    match error.into_inner().is::<LengthLimitError>() {
        true => HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "a request has at most 4 MiB"),
        false => invalid("the request's body broke off"),
    }
}

fn media_type(text: &str) -> &str {
    text.split(';').next().unwrap_or_default().trim()
}

fn encoding_named(name: &Json) -> Result<Encoding, HttpError> {
    let found = ENCODINGS.into_iter().find(|(_, known, _)| name == known);
    found.map(|(encoding, ..)| encoding).ok_or_else(|| invalid("format: write json, jsonl or csv"))
}

/// The format that the client likes best, or JSON if it names none of them.
fn accepted_encoding(headers: &HeaderMap) -> Encoding {
    let values = headers.get_all(header::ACCEPT).into_iter().filter_map(|it| it.to_str().ok());
    let mut best = (Encoding::Json, 0.0);
    for range in values.flat_map(|value| value.split(',')) {
        let weight = range.split(';').find_map(|part| part.trim().strip_prefix("q=")?.parse().ok());
        let weight: f32 = weight.unwrap_or(1.0);
        for (encoding, _, content_type) in ENCODINGS {
            if media_type(range).eq_ignore_ascii_case(media_type(content_type)) && weight > best.1 {
                best = (encoding, weight);
            }
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_that_is_liked_best_is_given() {
        for (accept, encoding) in [
            ("*/*", Encoding::Json),
            ("text/html,application/xml;q=0.9", Encoding::Json),
            ("Text/CSV; charset=utf-8", Encoding::Csv),
            ("text/csv;q=0", Encoding::Json),
            ("text/csv;q=0.5, application/json", Encoding::Json),
            ("application/json; q=0.1, application/jsonl", Encoding::Jsonl),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(accepted_encoding(&headers), encoding, "{accept}");
        }
    }
}
