//! Who may use each route. One that is not listed here does not exist.

use gpuinv_proto::v1::Role::{self, *};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// It tells nothing of the fleet.
    Anyone,
    Roles(&'static [Role]),
}

const ANY_TOKEN: Audience = Audience::Roles(&[Join, Node, Reader, Scheduler, Admin]);
pub(super) const NODES: Audience = Audience::Roles(&[Node]);
pub(super) const READERS: Audience = Audience::Roles(&[Reader, Scheduler, Admin]);
const SCHEDULERS: Audience = Audience::Roles(&[Scheduler, Admin]);
const ADMINS: Audience = Audience::Roles(&[Admin]);

/// A name that ends in `/` stands for a whole service or folder. The first that fits counts.
const ROUTES: &[(&str, Audience)] = &[
    ("/", Audience::Anyone),
    ("/dashboard/", Audience::Anyone),
    ("/healthz", Audience::Anyone),
    ("/readyz", Audience::Anyone),
    ("/grpc.health.v1.Health/", Audience::Anyone),
    ("/grpc.reflection.v1.ServerReflection/", ANY_TOKEN),
    ("/grpc.reflection.v1alpha.ServerReflection/", ANY_TOKEN),
    ("/metrics", READERS),
    ("/gpuinv.v1.AgentService/Join", Audience::Roles(&[Join, Admin])),
    ("/gpuinv.v1.AgentService/", NODES),
    ("/gpuinv.v1.FleetService/", READERS),
    ("/gpuinv.v1.HistoryService/", READERS),
    ("/gpuinv.v1.SchedulerService/List", READERS),
    ("/gpuinv.v1.SchedulerService/Watch", READERS),
    ("/gpuinv.v1.SchedulerService/Place", READERS),
    ("/gpuinv.v1.SchedulerService/ListLeases", READERS),
    ("/gpuinv.v1.SchedulerService/ListAllotments", READERS),
    ("/gpuinv.v1.SchedulerService/ListWaiters", READERS),
    ("/gpuinv.v1.SchedulerService/", SCHEDULERS),
    ("/gpuinv.v1.AdminService/", ADMINS),
    ("/gpuinv.v1.TrustService/Identify", ANY_TOKEN),
    ("/gpuinv.v1.TrustService/", ADMINS),
];

pub(super) fn audience(path: &str) -> Option<Audience> {
    let is_prefix = |route: &str| route != "/" && route.ends_with('/');
    let fits = |route: &str| route == path || is_prefix(route) && path.starts_with(route);
    ROUTES.iter().find(|(route, _)| fits(route)).map(|&(_, audience)| audience)
}

/// Whether a call may stay open for ever.
pub(super) fn is_watch(path: &str) -> bool {
    path.ends_with("/Watch") || path.ends_with("/ListEvents")
}

pub(super) fn is_wait(path: &str) -> bool {
    path.ends_with("/WaitForLease")
}

/// Whether a call that is no mere read chooses GPUs from the server's view.
pub(super) fn is_placement(path: &str) -> bool {
    is_wait(path) || path.ends_with("/AcquireLease")
}

pub(super) fn is_for_agents(path: &str) -> bool {
    path.starts_with("/gpuinv.v1.AgentService/")
}

pub(super) fn is_health_check(path: &str) -> bool {
    path.starts_with("/grpc.health.v1.Health/")
}
