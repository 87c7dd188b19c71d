//! A NetBox in memory, behind a proxy, with the rules that `scripts/prove_netbox` meets in a real one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::any,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

pub(super) const TOKEN: &str = "nbt_key.secret";
const MAX_PAGE_SIZE: usize = 2;
const REFERENCES: [&str; 4] = ["device", "module_bay", "module_type", "manufacturer"];

pub(super) struct MockNetbox {
    pub url: String,
    state: Arc<Mutex<Database>>,
    _runtime: Runtime,
}

#[derive(Clone, Default)]
pub(super) struct Database {
    tables: HashMap<String, BTreeMap<u64, Value>>,
    last_id: u64,
    /// Each write that was accepted, as in `POST modules`.
    pub writes: Vec<String>,
    /// What `next` starts with.
    pub public_url: String,
    /// Every second request is refused with 429.
    pub is_throttled: bool,
    /// Writes fail once there have been so many.
    pub max_writes: Option<usize>,
    /// No module with this serial can be written.
    pub bad_serial: Option<&'static str>,
    requests: usize,
}

impl MockNetbox {
    pub(super) fn start() -> Self {
        let (runtime, state) = (Runtime::new().unwrap(), Arc::<Mutex<Database>>::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/netbox", listener.local_addr().unwrap());
        let routes = Router::new().route("/netbox/api/{app}/{table}/", any(answer));
        runtime.spawn(axum::serve(listener, routes.with_state(Arc::clone(&state))).into_future());
        Self { url, state, _runtime: runtime }
    }

    pub(super) fn database(&self) -> MutexGuard<'_, Database> {
        self.state.lock().unwrap()
    }
}

impl Database {
    pub(super) fn rows(&self, table: &str) -> Vec<Value> {
        self.tables.get(table).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(super) fn get(&self, table: &str, reference: &Value) -> Value {
        self.tables[table][&reference["id"].as_u64().unwrap()].clone()
    }

    /// Makes an object, or changes the one whose `id` is given. Returns its id.
    pub(super) fn save(&mut self, table: &str, fields: &Value) -> Result<u64, String> {
        self.last_id += 1;
        let id = fields["id"].as_u64().unwrap_or(self.last_id);
        let blank = json!({"id": id, "tags": [], "serial": "", "label": "", "description": "", "status": {"value": "active"}});
        let mut row = self.tables.entry(table.to_owned()).or_default().remove(&id).unwrap_or(blank);
        for (name, value) in fields.as_object().unwrap() {
            row[name] = match name.as_str() {
                "status" => json!({"value": value}),
                name if REFERENCES.contains(&name) => json!({"id": value}),
                _ => value.clone(),
            };
        }
        let unique: &[_] = match table {
            "modules" => &["module_bay"],
            "module-bays" => &["device", "name"],
            "module-types" => &["manufacturer", "model"],
            "devices" => &["id"],
            _ => &["slug"],
        };
        if self.rows(table).iter().any(|other| unique.iter().all(|&key| other[key] == row[key])) {
            return Err(format!("{unique:?} must be unique"));
        }
        if table == "modules"
            && self.get("module-bays", &row["module_bay"])["device"] != row["device"]
        {
            return Err("the bay is another device's".to_owned());
        }
        if self.bad_serial.is_some_and(|serial| row["serial"] == serial) {
            return Err("a validator objects".to_owned());
        }
        let is_known = |tag: &Value| self.rows("tags").iter().any(|it| it["slug"] == tag["slug"]);
        if !row["tags"].as_array().unwrap().iter().all(is_known) {
            return Err("there is no such tag".to_owned());
        }
        self.tables.get_mut(table).unwrap().insert(id, row);
        Ok(id)
    }

    /// A bay takes its module with it.
    fn delete(&mut self, table: &str, id: u64) -> u64 {
        self.tables.get_mut(table).unwrap().remove(&id).unwrap();
        self.tables.get_mut("modules").unwrap().retain(|_, it| it["module_bay"]["id"] != id);
        id
    }

    fn page(&self, table: &str, query: &HashMap<String, String>) -> Value {
        let (rows, offset) = (self.rows(table), query["offset"].parse::<usize>().unwrap());
        let end = offset + MAX_PAGE_SIZE;
        let next = (end < rows.len()).then(|| format!("{}/{table}/?offset={end}", self.public_url));
        let results = rows.iter().skip(offset).take(MAX_PAGE_SIZE).map(|row| {
            Value::from_iter(query["fields"].split(',').map(|name| (name, row[name].clone())))
        });
        json!({"count": rows.len(), "next": next, "results": Vec::from_iter(results)})
    }
}

async fn answer(
    State(state): State<Arc<Mutex<Database>>>,
    Path((_, table)): Path<(String, String)>,
    Query(query): Query<HashMap<String, String>>,
    method: Method,
    headers: HeaderMap,
    body: String,
) -> Response {
    let refuse = |status, detail: &str| (status, Json(json!({"detail": detail}))).into_response();
    let mut database = state.lock().unwrap();
    database.requests += 1;
    if headers["authorization"] != format!("Bearer {TOKEN}") {
        return refuse(StatusCode::FORBIDDEN, "Invalid token");
    }
    if database.is_throttled && database.requests.is_multiple_of(2) {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response();
    }
    if method == Method::GET {
        return Json(database.page(&table, &query)).into_response();
    }
    if database.max_writes == Some(database.writes.len()) {
        return refuse(StatusCode::INTERNAL_SERVER_ERROR, "The database is down");
    }
    let mut transaction = database.clone();
    let write = |object: &Value| match method {
        Method::DELETE => Ok(transaction.delete(&table, object["id"].as_u64().unwrap())),
        _ => transaction.save(&table, object),
    };
    let objects: Vec<Value> = serde_json::from_str(&body).unwrap();
    match objects.iter().map(write).collect::<Result<Vec<_>, _>>() {
        Ok(ids) => {
            *database = transaction;
            database.writes.push(format!("{method} {table}"));
            Json(Vec::from_iter(ids.iter().map(|id| json!({"id": id})))).into_response()
        }
        Err(why) => refuse(StatusCode::BAD_REQUEST, &why),
    }
}
