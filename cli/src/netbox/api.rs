//! NetBox's REST API: paging, bulk writes and retries.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use gpuinv_model::text::truncate;
use gpuinv_terminal::progress;
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER},
    redirect,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::records::Reference;

/// NetBox's default `MAX_PAGE_SIZE`. It may send fewer.
const PAGE_SIZE: usize = 1000;
/// Each bulk request is one transaction, and must end before a proxy gives up on it.
const BATCH_SIZE: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(180);
const MAX_RETRIES: u32 = 7;
const MAX_WAIT: Duration = Duration::from_secs(300);
const MAX_QUOTED_BYTES: usize = 400;

pub(crate) struct Api {
    client: Client,
    /// Ends in `/api/`.
    root: Url,
}

/// NetBox finds fault with an object of the request, and has written none.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Invalid(String);

#[derive(Deserialize)]
struct Page<T> {
    count: usize,
    results: Vec<T>,
}

impl Api {
    pub(crate) fn new(url: &str, token: &str) -> anyhow::Result<Self> {
        let root = api_root(url)?;
        let json = HeaderValue::from_static("application/json");
        let headers =
            [(AUTHORIZATION, authorization(token)?), (ACCEPT, json.clone()), (CONTENT_TYPE, json)];
        // A redirect would turn a POST into a GET, or lead to a sign-in page.
        let mut client = Client::builder()
            .default_headers(HeaderMap::from_iter(headers))
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        if root.scheme() == "http" {
            // This needs no root certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.build().context("cannot load this system's root certificates")?;
        Ok(Self { client, root })
    }

    /// Behind a proxy `next` often names another host or scheme, so it is not followed.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        fields: &str,
    ) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            progress::show(&format!("Reading {path} from NetBox: {}", all.len()));
            let query =
                format!("?fields={fields}&ordering=id&limit={PAGE_SIZE}&offset={}", all.len());
            let body = self.send(Method::GET, path, &query, String::new()).await?;
            let page: Page<T> = self.parse(path, &body)?;
            let is_last = page.results.is_empty() || all.len() + page.results.len() >= page.count;
            all.extend(page.results);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Returns the new objects' ids, in order.
    pub(super) async fn create(&self, path: &str, objects: &[Value]) -> anyhow::Result<Vec<u64>> {
        let mut ids = Vec::new();
        for body in self.write(Method::POST, path, objects).await? {
            ids.extend(self.parse::<Vec<Reference>>(path, &body)?.iter().map(|made| made.id));
        }
        ensure!(
            ids.len() == objects.len(),
            "NetBox made {} of {} {path}",
            ids.len(),
            objects.len()
        );
        Ok(ids)
    }

    /// Returns the answer to each batch.
    pub(super) async fn write(
        &self,
        method: Method,
        path: &str,
        objects: &[Value],
    ) -> anyhow::Result<Vec<String>> {
        let mut answers = Vec::new();
        for batch in objects.chunks(BATCH_SIZE) {
            let done = answers.len() * BATCH_SIZE;
            progress::show(&format!("Writing {path} to NetBox: {done} of {}", objects.len()));
            let body = serde_json::to_string(batch)?;
            answers.push(self.send(method.clone(), path, "", body).await?);
        }
        Ok(answers)
    }

    /// Writes the objects that NetBox takes. Returns the position of each other one, with its reason.
    pub(super) async fn write_valid(
        &self,
        method: Method,
        path: &str,
        objects: &[Value],
    ) -> anyhow::Result<Vec<(usize, String)>> {
        let mut refused = Vec::new();
        for (batch, first) in objects.chunks(BATCH_SIZE).zip((0..).step_by(BATCH_SIZE)) {
            progress::show(&format!("Writing {path} to NetBox: {first} of {}", objects.len()));
            let send = async |objects: &[Value]| match self
                .send(method.clone(), path, "", serde_json::to_string(objects)?)
                .await
            {
                Ok(_) => Ok(None),
                Err(error) => error.downcast().map(|Invalid(why)| Some(why)),
            };
            if send(batch).await?.is_some() {
                for (one, at) in batch.chunks(1).zip(first..) {
                    refused.extend(send(one).await?.map(|why| (at, why)));
                }
            }
        }
        Ok(refused)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: String,
    ) -> anyhow::Result<String> {
        let url = self.root.join(&format!("{path}/{query}"))?;
        let no_answer = |error: reqwest::Error| {
            anyhow::Error::new(error.without_url()).context(format!("no answer from {}", self.root))
        };
        let mut retries = 0;
        loop {
            let request = self.client.request(method.clone(), url.clone()).body(body.clone());
            let response = request.send().await.map_err(no_answer)?;
            if response.status().is_success() {
                return response.text().await.map_err(no_answer);
            }
            let Some(wait) = retry_delay(&method, &response, retries) else {
                let is_invalid = response.status() == StatusCode::BAD_REQUEST;
                let why = format!(
                    "NetBox answered {method} {} with {}",
                    url.path(),
                    refusal(response).await
                );
                return Err(if is_invalid { Invalid(why).into() } else { anyhow!(why) });
            };
            progress::show(&format!("NetBox answered {}; waiting", response.status()));
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, body: &str) -> anyhow::Result<T> {
        serde_json::from_str(body)
            .with_context(|| format!("{}{path}/ does not answer as NetBox does", self.root))
    }
}

/// `None` if the request should not be sent again.
fn retry_delay(method: &Method, response: &Response, retries: u32) -> Option<Duration> {
    let may_repeat = match response.status() {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => true,
        // The proxy gave up, but NetBox may have done the work.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            [Method::GET, Method::PATCH].contains(method)
        }
        _ => false,
    };
    let asked = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let wait = Duration::from_secs(asked.unwrap_or(1 << retries));
    (may_repeat && retries < MAX_RETRIES && wait <= MAX_WAIT).then_some(wait)
}

/// The status, and what the answer says of its cause.
async fn refusal(response: Response) -> String {
    let status = response.status();
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    if let Some(location) = header(LOCATION) {
        let location = location.split('?').next().unwrap_or_default();
        return format!("a redirect to {location}; give NetBox's own address as --url");
    }
    if let Some(wait) = header(RETRY_AFTER) {
        return format!("{status}, and Retry-After: {wait}");
    }
    match serde_json::from_str(&response.text().await.unwrap_or_default()) {
        Ok(Value::Object(body)) if body.len() == 1 && body.contains_key("detail") => {
            let detail = body["detail"].as_str().unwrap_or_default();
            format!("{status}: {}", truncate(detail, MAX_QUOTED_BYTES))
        }
        Ok(mut body) => {
            // Some versions list each object of a batch, with `{}` for the good ones.
            if let Value::Array(errors) = &mut body {
                errors.retain(|error| error.as_object().is_none_or(|error| !error.is_empty()));
            }
            format!("{status}: {}", truncate(&body.to_string(), MAX_QUOTED_BYTES))
        }
        Err(_) => status.to_string(),
    }
}

fn api_root(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.context("write --url as a URL that starts with https:// or http://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--url takes no user or password; set NETBOX_TOKEN"
    );
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!("{}/api/", path.strip_suffix("/api").unwrap_or(path)));
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

/// NetBox shows a new token with its scheme in front, and people copy both.
fn authorization(text: &str) -> anyhow::Result<HeaderValue> {
    let words = Vec::from_iter(text.trim_start_matches('\u{feff}').split_whitespace());
    let token = match words[..] {
        [token] | ["Bearer" | "Token", token] if token.is_ascii() => token,
        _ => bail!("NetBox's token must be one word of ASCII"),
    };
    // Tokens of version 2 have this prefix.
    let scheme = if token.starts_with("nbt_") { "Bearer" } else { "Token" };
    let mut value = HeaderValue::try_from(format!("{scheme} {token}"))
        .context("NetBox's token has a control character")?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_means_the_same_with_or_without_its_api() {
        for url in ["https://a/nb", "https://a/nb/", " https://a/nb/api", "https://a/nb/api/?x#y"] {
            assert_eq!(api_root(url).unwrap().as_str(), "https://a/nb/api/");
        }
        for url in ["", "netbox.example", "netbox:8000", "https://me:secret@a"] {
            assert!(!api_root(url).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn a_token_is_read_as_people_save_it() {
        for text in ["nbt_a.b", "\u{feff}nbt_a.b\r\n", "Bearer nbt_a.b\n"] {
            assert_eq!(authorization(text).unwrap(), "Bearer nbt_a.b");
        }
        assert_eq!(authorization("0123abcd").unwrap(), "Token 0123abcd");
        assert!(["", "\n", "a b", "é", "a\0"].iter().all(|text| authorization(text).is_err()));
    }
}
