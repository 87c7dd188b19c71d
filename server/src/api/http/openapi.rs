//! `/v1/openapi.json`, made from the endpoints.

use gpuinv_terminal::Encoding;
use serde_json::{Map, Value as Json, json};

use super::{
    endpoint::{Endpoint, Gives},
    input::{Signature, query_type},
    output::{ENCODINGS, TRUNCATED},
    schemas,
};
use crate::auth::roles_of;

const ABOUT: &str = "The answers are those of the command line's `-o json`. Unknown is null, and objects may \
    gain fields. A time is an age such as `7d`, a date in the server's time zone, or RFC 3339.";

const ERRORS: [(&str, &str); 8] = [
    ("400", "A parameter is unknown or wrong"),
    ("401", "There is no token, or the server does not know it"),
    ("403", "The token may not do this, or has ended"),
    ("404", "There is no such target, lease, job or report"),
    ("409", "Nothing fits, or the present state does not allow it"),
    ("413", "The body is over 4 MiB"),
    ("415", "The body is not JSON"),
    ("503", "The server cannot answer now. Try again, or try another"),
];

pub(super) fn describe(endpoints: &[Endpoint]) -> Json {
    let mut paths = json!({});
    for endpoint in endpoints {
        let method = endpoint.signature.method.as_str().to_lowercase();
        paths[endpoint.path][method] = operation(endpoint);
    }
    let content = json!({ "application/json": { "schema": schemas::named("Error") } });
    let error = |(status, help): (&str, &str)| {
        (status.to_owned(), json!({ "description": help, "content": content }))
    };
    json!({
        "openapi": "3.1.0",
        "info": { "title": "gpuinv", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": Map::from_iter(ERRORS.map(error)),
            "schemas": schemas::all(),
        },
    })
}

fn operation(endpoint: &Endpoint) -> Json {
    let Endpoint { path, name, signature, gives, .. } = endpoint;
    let roles = Vec::from_iter(roles_of(&signature.method, path).iter().map(|role| role.name()));
    let mut operation = json!({
        "operationId": name,
        "summary": signature.summary,
        "description": format!("Needs a token of role {}.", roles.join(" or ")),
        "parameters": parameters(signature),
        "responses": { gives.status().as_str(): answer(gives) },
    });
    for (status, _) in ERRORS {
        operation["responses"][status] =
            json!({ "$ref": format!("#/components/responses/{status}") });
    }
    if let Gives::LimitedRows(_) = gives {
        let header = json!({ "description": "The limit has left some out", "schema": { "type": "boolean" } });
        operation["responses"]["200"]["headers"][TRUNCATED] = header;
    }
    if signature.has_body() {
        operation["requestBody"] = body(signature);
    }
    operation
}

fn parameters(signature: &Signature) -> Vec<Json> {
    let in_path = signature.in_path.iter().map(|parameter| ("path", parameter));
    let others = signature.others.iter().filter(|_| !signature.has_body());
    let parameter = |(place, (name, schema)): (&str, (&String, &Json))| {
        let mut plain = schema.clone();
        plain["type"] = query_type(schema).into();
        let help = plain.as_object_mut().and_then(|schema| schema.shift_remove("description"));
        json!({
            "name": name,
            "in": place,
            "description": help.unwrap_or("".into()),
            "required": signature.required.iter().any(|required| required == name),
            "schema": plain,
        })
    };
    in_path.chain(others.map(|parameter| ("query", parameter))).map(parameter).collect()
}

fn body(signature: &Signature) -> Json {
    let names = signature.others.keys();
    let required =
        Vec::from_iter(names.filter(|name| signature.required.iter().any(|it| it == *name)));
    let schema = json!({
        "type": "object",
        "properties": signature.others,
        "required": required,
        "additionalProperties": false,
    });
    json!({ "required": !required.is_empty(), "content": { "application/json": { "schema": schema } } })
}

fn answer(gives: &Gives) -> Json {
    let mut content = json!({});
    match gives {
        Gives::Object(schema) | Gives::Created(schema) => {
            content["application/json"]["schema"] = schema.clone();
        }
        Gives::Rows(row) | Gives::LimitedRows(row) => {
            for (encoding, _, content_type) in ENCODINGS {
                content[content_type] = match encoding {
                    Encoding::Json => json!({ "schema": { "type": "array", "items": row } }),
                    Encoding::Jsonl | Encoding::Csv => json!({}),
                };
            }
        }
    }
    json!({ "description": "The answer", "content": content })
}
