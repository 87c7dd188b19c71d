//! Who may use each route, and how its calls are limited. A route that is not listed here is refused.

use axum::http::Method;
use gpuinv_proto::v1::Role::{self, *};

#[derive(Clone, Copy)]
pub(super) enum Audience {
    /// For routes that tell nothing about the fleet.
    Anyone,
    Roles(&'static [Role]),
}

const ANY_TOKEN: Audience = Audience::Roles(&[Join, Node, Reader, Scheduler, Admin]);
const NODES: Audience = Audience::Roles(&[Node]);
const READERS: Audience = Audience::Roles(&[Reader, Scheduler, Admin]);
const SCHEDULERS: Audience = Audience::Roles(&[Scheduler, Admin]);
const ADMINS: Audience = Audience::Roles(&[Admin]);

/// The limit on open calls that a call counts against.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// Each node has only one connection, and probes must be answered when the server is busiest.
    Unlimited,
    /// Counted for each connection.
    HealthChecks,
    /// Calls that may stay open for ever.
    Watches,
    /// Calls that wait for GPUs.
    Waits,
    Calls,
}

pub(super) struct Route {
    /// A path that ends in `/` stands for a whole service or folder, except `/` itself.
    path: &'static str,
    /// The row is for POST alone.
    is_for_posts: bool,
    pub audience: Audience,
    pub limit: Limit,
    /// The connection counts as an agent's.
    pub is_for_agents: bool,
    /// Before the call, the snapshot catches up with the writes of other servers.
    pub catches_up: bool,
    /// The answer is still sent if the caller's token ends during the call.
    pub outlasts_token: bool,
}

const fn route(path: &'static str, audience: Audience, limit: Limit) -> Route {
    Route {
        path,
        is_for_posts: false,
        audience,
        limit,
        is_for_agents: false,
        catches_up: false,
        outlasts_token: false,
    }
}

/// A route whose answer depends on the snapshot of the fleet.
const fn fleet_route(path: &'static str, audience: Audience, limit: Limit) -> Route {
    Route { catches_up: true, ..route(path, audience, limit) }
}

const fn agent_route(path: &'static str, audience: Audience, limit: Limit) -> Route {
    Route { is_for_agents: true, ..route(path, audience, limit) }
}

/// The first row that matches counts.
const ROUTES: &[Route] = &[
    route("/", Audience::Anyone, Limit::Unlimited),
    route("/dashboard/", Audience::Anyone, Limit::Unlimited),
    route("/healthz", Audience::Anyone, Limit::Unlimited),
    route("/readyz", Audience::Anyone, Limit::Unlimited),
    route("/grpc.health.v1.Health/", Audience::Anyone, Limit::HealthChecks),
    route("/grpc.reflection.v1.ServerReflection/", ANY_TOKEN, Limit::Calls),
    route("/grpc.reflection.v1alpha.ServerReflection/", ANY_TOKEN, Limit::Calls),
    fleet_route("/metrics", READERS, Limit::Calls),
    route("/v1/openapi.json", Audience::Anyone, Limit::Unlimited),
    route("/v1/cordons", ADMINS, Limit::Calls),
    route("/v1/labels", ADMINS, Limit::Calls),
    Route { is_for_posts: true, ..fleet_route("/v1/leases", SCHEDULERS, Limit::Calls) },
    route("/v1/leases/", SCHEDULERS, Limit::Calls),
    fleet_route("/v1/cards", READERS, Limit::Calls),
    fleet_route("/v1/diff", READERS, Limit::Calls),
    fleet_route("/v1/events", READERS, Limit::Watches),
    fleet_route("/v1/fields", READERS, Limit::Calls),
    fleet_route("/v1/findings", READERS, Limit::Calls),
    fleet_route("/v1/gpus", READERS, Limit::Calls),
    fleet_route("/v1/jobs", READERS, Limit::Calls),
    fleet_route("/v1/jobs/", READERS, Limit::Calls),
    fleet_route("/v1/leases", READERS, Limit::Calls),
    fleet_route("/v1/nodes", READERS, Limit::Calls),
    fleet_route("/v1/placement", READERS, Limit::Calls),
    fleet_route("/v1/ports", READERS, Limit::Calls),
    fleet_route("/v1/queue", READERS, Limit::Calls),
    fleet_route("/v1/reports/", READERS, Limit::Calls),
    fleet_route("/v1/rules", READERS, Limit::Calls),
    fleet_route("/v1/samples", READERS, Limit::Calls),
    fleet_route("/v1/show", READERS, Limit::Calls),
    agent_route("/gpuinv.v1.AgentService/Join", Audience::Roles(&[Join, Admin]), Limit::Calls),
    agent_route("/gpuinv.v1.AgentService/", NODES, Limit::Unlimited),
    fleet_route("/gpuinv.v1.FleetService/", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.HistoryService/ListEvents", READERS, Limit::Watches),
    fleet_route("/gpuinv.v1.HistoryService/", READERS, Limit::Calls),
    route("/gpuinv.v1.JobService/DeclarePods", SCHEDULERS, Limit::Calls),
    fleet_route("/gpuinv.v1.JobService/", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/List", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/Watch", READERS, Limit::Watches),
    fleet_route("/gpuinv.v1.SchedulerService/Place", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/ListLeases", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/ListAllotments", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/ListWaiters", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/AcquireLease", SCHEDULERS, Limit::Calls),
    fleet_route("/gpuinv.v1.SchedulerService/WaitForLease", SCHEDULERS, Limit::Waits),
    route("/gpuinv.v1.SchedulerService/", SCHEDULERS, Limit::Calls),
    route("/gpuinv.v1.AdminService/", ADMINS, Limit::Calls),
    fleet_route("/gpuinv.v1.AssetService/Audit", READERS, Limit::Calls),
    fleet_route("/gpuinv.v1.AssetService/", ADMINS, Limit::Calls),
    route("/gpuinv.v1.TrustService/Identify", ANY_TOKEN, Limit::Calls),
    // A caller who revokes their own token must still be told that it worked.
    Route {
        outlasts_token: true,
        ..route("/gpuinv.v1.TrustService/RevokeToken", ADMINS, Limit::Calls)
    },
    route("/gpuinv.v1.TrustService/", ADMINS, Limit::Calls),
];

impl Route {
    pub(super) fn is_grpc(&self) -> bool {
        self.path.starts_with("/gpuinv.") || self.path.starts_with("/grpc.")
    }
}

pub(super) fn find(method: &Method, path: &str) -> Option<&'static Route> {
    let mut routes = ROUTES.iter().filter(|route| !route.is_for_posts || method == Method::POST);
    routes.find(|route| {
        let is_prefix = route.path != "/" && route.path.ends_with('/');
        route.path == path || is_prefix && path.starts_with(route.path)
    })
}

/// Empty for a route that needs no token, or that nobody may use.
pub(crate) fn roles_of(method: &Method, path: &str) -> &'static [Role] {
    match find(method, path) {
        Some(Route { audience: Audience::Roles(roles), .. }) => roles,
        _ => &[],
    }
}
