//! The fields of a job.

use std::sync::LazyLock;

use gpuinv_proto::v1::{Holder, JobKind};

use super::{Field, Origin, Subject, field_table};
use crate::{Value, time::SECOND};

const KINDS: [&str; 4] = ["slurm", "pod", "lease", "process"];

/// Jobs as a [`Subject`]. The fields that say who holds the GPUs have the origin `Ledger`.
pub struct Job;

/// All that is known of one job.
#[derive(Clone)]
pub struct JobRow<'a> {
    pub holder: &'a Holder,
    pub nodes: Vec<&'a str>,
    pub gpus: usize,
    pub start_ms: i64,
    /// `None` while a node that it last ran on is stale.
    pub running: Option<bool>,
    /// `None` until it is known to have ended.
    pub end_ms: Option<i64>,
    pub elapsed_ms: i64,
    pub usage: JobUsage,
    pub memory_peak_bytes: Option<i64>,
    pub faults: u32,
}

/// How much of some GPUs was held and used. What was never measured is `None`.
#[derive(Clone, Copy, Default)]
pub struct JobUsage {
    pub gpu_hours: f64,
    pub util: Option<f64>,
    pub sm_active: Option<f64>,
    pub energy_kwh: Option<f64>,
    pub idle_hours: Option<f64>,
}

impl<'a> JobRow<'a> {
    /// A job of which only the holder is known.
    pub fn new(holder: &'a Holder) -> Self {
        Self {
            holder,
            nodes: Vec::new(),
            gpus: 0,
            start_ms: 0,
            running: None,
            end_ms: None,
            elapsed_ms: 0,
            usage: JobUsage::default(),
            memory_peak_bytes: None,
            faults: 0,
        }
    }
}

impl Subject for Job {
    type Row<'a> = JobRow<'a>;

    fn fields() -> &'static [Field<Self>] {
        static FIELDS: LazyLock<Vec<Field<Job>>> = LazyLock::new(table);
        &FIELDS
    }
}

fn table() -> Vec<Field<Job>> {
    type Row<'a> = JobRow<'a>;
    field_table! { job;
        "Job" {
            job: Text, Ledger, "Id of the Slurm job or the lease, or the pod's UID" => &job.holder.job;
            kind: Text, Ledger.one_of(KINDS), "slurm, pod, lease, or process for a user's plain processes" => Some(job.holder.kind()).filter(|&kind| kind != JobKind::Unspecified).map(JobKind::name);
            name: Text, Ledger, "Name of the job or the pod, or the lease's note" => &job.holder.name;
            user: Text, Ledger, "Its user, or the lease's owner" => &job.holder.user;
            account: Text, Ledger, "Its Slurm account, or the pod's namespace" => &job.holder.account;
            namespace: Text, Ledger, "The pod's namespace" => job.holder.account.as_ref().filter(|_| job.holder.kind() == JobKind::Pod);
            nodes: List, Contact, "Nodes in which it held GPUs" => Value::from_iter(job.nodes.iter().copied());
            gpus: Number, Contact, "How many GPUs or MIG devices it held" => job.gpus;
            running: Flag, Contact, "It still holds some; unknown while its node is stale" => job.running;
            start: Time, Contact, "When it got the first" => Value::Time(job.start_ms);
            end: Time, Contact, "When it let go of the last" => Value::time(job.end_ms);
            elapsed: Number "s", Contact, "From its start to its end, or to when it was last seen" => job.elapsed_ms / SECOND;
        }
        "Usage" {
            gpu_hours: Number, Contact, "Its share of the time of its GPUs" => job.usage.gpu_hours;
            util: Number "%", Contact, "Mean utilisation in that time" => job.usage.util;
            sm_active: Number "%", Contact, "Mean share of the SMs that worked" => job.usage.sm_active;
            idle_hours: Number, Contact, "The GPU-hours in which its GPUs did no work" => job.usage.idle_hours;
            memory_peak: Bytes, Contact, "The most memory that it had on one GPU" => job.memory_peak_bytes;
            energy_kwh: Number "kWh", Contact, "Its share of the energy of its GPUs" => job.usage.energy_kwh;
            faults: Number, Contact, "Faults of its GPUs while it held them, also one that left the bus or had a fatal memory or link error" => job.faults;
        }
    }
}
