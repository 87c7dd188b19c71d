//! Every route, with no token and with each role.

use std::collections::BTreeSet;

use gpuinv_proto::{
    Access, DESCRIPTOR, Token,
    v1::{JoinRequest, agent_service_client::AgentServiceClient},
};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{http, support::Site};

const EVERYONE: &str = "nobody join node reader scheduler admin";
const ANY_TOKEN: &str = "join node reader scheduler admin";
const READERS: &str = "reader scheduler admin";

const CALLS: &[(&str, &str)] = &[
    ("gpuinv.v1.AdminService/AddRule", "admin"),
    ("gpuinv.v1.AdminService/Cordon", "admin"),
    ("gpuinv.v1.AdminService/Expect", "admin"),
    ("gpuinv.v1.AdminService/Label", "admin"),
    ("gpuinv.v1.AdminService/RemoveRule", "admin"),
    ("gpuinv.v1.AdminService/Rename", "admin"),
    ("gpuinv.v1.AdminService/Resolve", "admin"),
    ("gpuinv.v1.AdminService/Retire", "admin"),
    ("gpuinv.v1.AdminService/StartDiag", "admin"),
    ("gpuinv.v1.AdminService/Uncordon", "admin"),
    ("gpuinv.v1.AgentService/GetStanding", "node"),
    ("gpuinv.v1.AgentService/Join", "join admin"),
    ("gpuinv.v1.AgentService/Report", "node"),
    ("gpuinv.v1.AssetService/Audit", READERS),
    ("gpuinv.v1.AssetService/Import", "admin"),
    ("gpuinv.v1.AssetService/ListWaitingRows", "admin"),
    ("gpuinv.v1.FleetService/ListFields", READERS),
    ("gpuinv.v1.FleetService/ListFindings", READERS),
    ("gpuinv.v1.FleetService/ListGpus", READERS),
    ("gpuinv.v1.FleetService/ListNodes", READERS),
    ("gpuinv.v1.FleetService/ListRules", READERS),
    ("gpuinv.v1.FleetService/Query", READERS),
    ("gpuinv.v1.HistoryService/Diff", READERS),
    ("gpuinv.v1.HistoryService/ListCards", READERS),
    ("gpuinv.v1.HistoryService/ListEvents", READERS),
    ("gpuinv.v1.HistoryService/ListSamples", READERS),
    ("gpuinv.v1.HistoryService/MakeReport", READERS),
    ("gpuinv.v1.JobService/DeclarePods", "scheduler admin"),
    ("gpuinv.v1.JobService/GetJob", READERS),
    ("gpuinv.v1.JobService/ListJobs", READERS),
    ("gpuinv.v1.SchedulerService/AcquireLease", "scheduler admin"),
    ("gpuinv.v1.SchedulerService/List", READERS),
    ("gpuinv.v1.SchedulerService/ListAllotments", READERS),
    ("gpuinv.v1.SchedulerService/ListLeases", READERS),
    ("gpuinv.v1.SchedulerService/ListWaiters", READERS),
    ("gpuinv.v1.SchedulerService/Place", READERS),
    ("gpuinv.v1.SchedulerService/ReleaseLease", "scheduler admin"),
    ("gpuinv.v1.SchedulerService/RenewLease", "scheduler admin"),
    ("gpuinv.v1.SchedulerService/WaitForLease", "scheduler admin"),
    ("gpuinv.v1.SchedulerService/Watch", READERS),
    ("gpuinv.v1.TrustService/CreateToken", "admin"),
    ("gpuinv.v1.TrustService/Identify", ANY_TOKEN),
    ("gpuinv.v1.TrustService/ListTokens", "admin"),
    ("gpuinv.v1.TrustService/RevokeToken", "admin"),
    ("grpc.health.v1.Health/Check", EVERYONE),
    ("grpc.health.v1.Health/Watch", EVERYONE),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ANY_TOKEN),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", ANY_TOKEN),
];

const PAGES: &[(&str, &str)] = &[
    ("/", EVERYONE),
    ("/dashboard/{*file}", EVERYONE),
    ("/healthz", EVERYONE),
    ("/metrics", READERS),
    ("/readyz", EVERYONE),
    ("/v1/openapi.json", EVERYONE),
];

const JSON_ROUTES: &[(&str, &str)] = &[
    ("DELETE /v1/cordons", "admin"),
    ("DELETE /v1/leases/{id}", "scheduler admin"),
    ("GET /v1/cards", READERS),
    ("GET /v1/diff", READERS),
    ("GET /v1/events", READERS),
    ("GET /v1/fields", READERS),
    ("GET /v1/findings", READERS),
    ("GET /v1/gpus", READERS),
    ("GET /v1/jobs", READERS),
    ("GET /v1/jobs/{id}", READERS),
    ("GET /v1/leases", READERS),
    ("GET /v1/nodes", READERS),
    ("GET /v1/placement", READERS),
    ("GET /v1/ports", READERS),
    ("GET /v1/queue", READERS),
    ("GET /v1/reports/{kind}", READERS),
    ("GET /v1/rules", READERS),
    ("GET /v1/samples", READERS),
    ("GET /v1/show", READERS),
    ("POST /v1/cordons", "admin"),
    ("POST /v1/labels", "admin"),
    ("POST /v1/leases", "scheduler admin"),
    ("POST /v1/leases/{id}/renew", "scheduler admin"),
];

#[test]
fn the_tables_know_every_route() {
    let files = FileDescriptorSet::decode(DESCRIPTOR).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let calls = services.flat_map(|service| {
        service
            .method
            .iter()
            .map(|method| format!("gpuinv.v1.{}/{}", service.name(), method.name()))
    });
    let listed =
        CALLS.iter().map(|(call, _)| call.to_string()).filter(|call| call.starts_with("gpuinv"));
    assert_eq!(BTreeSet::from_iter(calls), listed.collect());

    // A router cannot list its routes, so they are read from where they are added.
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/src/api");
    let read = |file| std::fs::read_to_string(folder.join(file)).unwrap();
    let source = read("mod.rs") + &read("http/mod.rs");
    let pages: BTreeSet<_> =
        source.split(".route(\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(pages, PAGES.iter().map(|(page, _)| *page).collect());
}

async fn callers(site: &Site) -> Vec<(&'static str, Option<Token>)> {
    let made = |role| (role, Some(site.create_token(&["--role", role]).parse::<Token>().unwrap()));
    let mut callers = Vec::from(["join", "reader", "scheduler", "admin"].map(made));
    let secret = Token::generate(site.access().token.unwrap().authority).unwrap();
    let join = JoinRequest { node: "n".into(), secret_hash: secret.hash().into(), instance: 1 };
    AgentServiceClient::new(site.access().connect().await.unwrap()).join(join).await.unwrap();
    callers.extend([("node", Some(secret)), ("nobody", None)]);
    callers
}

/// The gate's refusal of a call with an empty request, if it refuses.
async fn refusal(access: &Access, call: &str) -> Option<Code> {
    let mut client = Grpc::new(access.connect().await.unwrap());
    client.ready().await.unwrap();
    let answer = client.streaming(
        Request::new(tokio_stream::once(())),
        format!("/{call}").parse().unwrap(),
        ProstCodec::<(), ()>::default(),
    );
    let status = answer.await.err()?;
    assert_ne!(status.code(), Code::Unimplemented, "{call}");
    status.message().contains("needs a token").then_some(status.code())
}

#[tokio::test]
async fn each_route_takes_its_roles_and_no_others() {
    let site = Site::with_server(None);
    let pages = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    for (role, token) in callers(&site).await {
        let is_among = |roles: &str| roles.split(' ').any(|allowed| allowed == role);
        let (code, status) = if token.is_some() {
            (Code::PermissionDenied, 403)
        } else {
            (Code::Unauthenticated, 401)
        };
        for (call, roles) in CALLS {
            assert_eq!(
                refusal(&site.access().with_token(token.clone()), call).await,
                (!is_among(roles)).then_some(code),
                "{role} {call}"
            );
        }
        let expected =
            PAGES.iter().map(|(page, roles)| (*page, if is_among(roles) { 200 } else { status }));
        for (page, expected) in expected.chain([("/other", 404)]) {
            let page = page.replace("{*file}", "main.js");
            let request = pages.get(format!("http://{}{page}", site.address.as_ref().unwrap()));
            let request =
                token.iter().fold(request, |request, token| request.bearer_auth(token.reveal()));
            assert_eq!(request.send().await.unwrap().status(), expected, "{role} {page}");
        }
    }
}

#[tokio::test]
async fn each_json_route_takes_its_roles_and_no_others() {
    let site = Site::with_server(None);
    let description = http::anonymous(&site, "GET /v1/openapi.json").send().await.unwrap();
    let description = serde_json::from_str(&description.text().await.unwrap()).unwrap();
    let listed = JSON_ROUTES.iter().map(|(route, _)| route.to_string());
    assert_eq!(http::routes_in(&description), listed.collect());

    for (role, token) in callers(&site).await {
        for (route, roles) in JSON_ROUTES {
            // Only a route's own handler knows that it has no such parameter.
            let request = http::anonymous(&site, &format!("{route}?unknown=1"));
            let request =
                token.iter().fold(request, |request, token| request.bearer_auth(token.reveal()));
            let expected = match token {
                None => 401,
                Some(_) if roles.split(' ').any(|allowed| allowed == role) => 400,
                Some(_) => 403,
            };
            assert_eq!(request.send().await.unwrap().status(), expected, "{role} {route}");
        }
    }
}

#[tokio::test]
async fn other_clients_reach_the_port_over_tls_with_the_printed_authority() {
    let site = Site::with_server(None);
    let authority = reqwest::Certificate::from_pem(site.text(&["ca"]).as_bytes()).unwrap();
    let address: std::net::SocketAddr = site.address.as_ref().unwrap().parse().unwrap();
    let client = reqwest::Client::builder()
        .tls_certs_only([authority])
        .no_proxy()
        .resolve("gpuinv", address)
        .build()
        .unwrap();
    for host in ["gpuinv", "127.0.0.1"] {
        let request = client
            .get(format!("https://{host}:{}/metrics", address.port()))
            .bearer_auth(site.token.as_ref().unwrap());
        assert_eq!(request.send().await.unwrap().status(), 200);
    }
}
