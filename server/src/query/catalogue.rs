//! Finds a field by its name: one of a GPU, a node, a port or a job, a label, or an OpenCL property.

use std::{collections::BTreeSet, sync::Arc};

use gpuinv_model::{
    Column, Table, Value, ValueType,
    fields::{Gpu, Job, Node, Origin, Port, Subject as _, Traits},
    limits::check_label,
    names::{label, label_key},
    text::{closest, did_you_mean, truncate},
};
use gpuinv_proto::v1::Subject;

use super::{Field, Row};
use crate::state::Ledger;

/// The fields that a request may name.
#[derive(Clone, Copy)]
pub(crate) struct Catalogue<'a> {
    pub ledger: &'a Ledger,
    /// Decides which field is meant when a node and a GPU both have one of that name.
    pub subject: Subject,
    /// Refuse the fields that the ledger does not hold. With `Subject::Jobs` it means a report, which
    /// has who held a GPU beside that GPU's fields.
    pub ledger_only: bool,
}

impl<'a> Catalogue<'a> {
    pub(crate) fn of_gpus(ledger: &'a Ledger) -> Self {
        Self { ledger, subject: Subject::Gpus, ledger_only: false }
    }

    pub(crate) fn find(&self, typed: &str) -> Result<Field, String> {
        let typed = truncate(typed.trim(), 200);
        let lower = typed.to_ascii_lowercase();
        if self.subject == Subject::Jobs && !self.ledger_only {
            return job_field(if lower == "node" { "nodes" } else { typed });
        }
        let field = match lower.split_once('.') {
            Some((kind @ ("label" | "labels"), _)) => self.label(&typed[kind.len() + 1..])?,
            Some(("opencl", property)) => self.opencl_property(property)?,
            _ if lower.starts_with("cl_") => self.opencl_property(&lower)?,
            _ => self.fixed(&lower).ok_or_else(|| self.unknown(typed))?,
        };
        if self.ledger_only && !field.origin.in_ledger() {
            return Err(format!(
                "'{typed}' is kept only as its latest value, so it has no past and cannot be watched"
            ));
        }
        Ok(field)
    }

    /// The subject's own fields.
    pub(crate) fn all(&self) -> Vec<Field> {
        match self.subject {
            Subject::Nodes => Node::fields().iter().map(Field::of_node).collect(),
            Subject::Ports => Port::fields().iter().map(Field::of_port).collect(),
            Subject::Jobs => Job::fields().iter().map(Field::of_job).collect(),
            _ => Gpu::fields().iter().map(Field::of_gpu).collect(),
        }
    }

    fn fixed(&self, name: &str) -> Option<Field> {
        let of_gpu = || Gpu::fields().iter().find(|field| field.name() == name).map(Field::of_gpu);
        let of_node =
            |name| Node::fields().iter().find(|field| field.name() == name).map(Field::of_node);
        match (name, self.subject) {
            ("node", _) => of_node("name")
                .map(|field| Field { column: Column::new("node", ValueType::Host), ..field }),
            // On a list of GPUs this would be taken for the model's name.
            ("name", Subject::Gpus) => None,
            (_, Subject::Ports) => {
                let of_port = Port::fields().iter().find(|field| field.name() == name);
                of_port.map(Field::of_port).or_else(|| of_node(name)).or_else(of_gpu)
            }
            (_, Subject::Jobs) => {
                let of_holder = job_field(name).ok().filter(|field| field.origin.in_ledger());
                of_holder.or_else(of_gpu).or_else(|| of_node(name))
            }
            (_, Subject::Nodes) => of_node(name).or_else(of_gpu),
            _ => of_gpu().or_else(|| of_node(name)),
        }
    }

    fn unknown(&self, typed: &str) -> String {
        const OTHER_NAMES: [(&str, &str); 9] = [
            ("name", "model"),
            ("host", "node"),
            ("hostname", "node"),
            ("temperature", "temp"),
            ("utilization", "util"),
            ("utilisation", "util"),
            ("vram", "memory"),
            ("driver_version", "driver"),
            ("status", "state"),
        ];
        let names = Gpu::fields()
            .iter()
            .map(|field| field.name())
            .chain(Node::fields().iter().map(|field| field.name()));
        let of_ports = Port::fields().iter().map(|field| field.name());
        if of_ports.clone().any(|name| name.eq_ignore_ascii_case(typed)) {
            return format!("'{typed}' is a network port's field, which only `gpuinv ports` has");
        }
        let of_jobs = Job::fields().iter().filter(|field| field.origin.in_ledger());
        let of_jobs = of_jobs.map(|field| field.name()).filter(|_| self.subject == Subject::Jobs);
        if typed.eq_ignore_ascii_case("account") || typed.eq_ignore_ascii_case("namespace") {
            return format!(
                "'{typed}' is a job's field, which only `gpuinv jobs` and `gpuinv report usage` have"
            );
        }
        let names = names.chain(of_ports.filter(|_| self.subject == Subject::Ports)).chain(of_jobs);
        let usual = OTHER_NAMES.iter().find(|(other, _)| other.eq_ignore_ascii_case(typed));
        let label = || label_key(self.label_keys(), typed).map(|key| format!("label.{key}"));
        match usual
            .map(|(_, name)| (*name).to_owned())
            .or_else(label)
            .or_else(|| closest(typed, names).map(str::to_owned))
        {
            Some(name) => format!("there is no field '{typed}'; did you mean '{name}'?"),
            None => format!("there is no field '{typed}'; `gpuinv fields` lists them"),
        }
    }

    fn node_label_keys(&self) -> impl Iterator<Item = &'a str> {
        self.ledger.nodes().flat_map(|(_, node)| node.labels.keys()).map(String::as_str)
    }

    fn card_label_keys(&self) -> impl Iterator<Item = &'a str> {
        self.ledger.all_card_labels().flat_map(|labels| labels.keys()).map(String::as_str)
    }

    fn label_keys(&self) -> BTreeSet<&str> {
        self.node_label_keys().chain(self.card_label_keys()).collect()
    }

    /// The field of a label. A label that nothing has is valid, and unknown everywhere, so that a filter
    /// keeps working as labels change.
    fn label(&self, typed: &str) -> Result<Field, String> {
        check_label(typed, "")?;
        let on_cards = label_key(self.card_label_keys(), typed);
        let exact = self.node_label_keys().find(|key| *key == typed);
        let on_nodes = exact.or_else(|| label_key(self.node_label_keys(), typed));
        let key = on_nodes.or(on_cards).unwrap_or(typed).to_owned();
        let of_gpu = on_cards.is_some() && (self.subject == Subject::Gpus || on_nodes.is_none());
        let column = Column::new(&format!("label.{key}"), ValueType::Unspecified);
        let get = Arc::new(move |row: Row| {
            let own = row.gpu.and_then(|gpu| label(row.ledger.card_labels(gpu.card?)?, &key));
            own.or_else(|| label(row.node.labels, &key)).into()
        });
        let traits = Traits { stable: true, ..Traits::default_for(Origin::Ledger) };
        Ok(Field {
            column,
            of_gpu,
            of_job: false,
            origin: Origin::Ledger,
            traits,
            is_label: true,
            get,
        })
    }

    fn opencl_keys(&self) -> BTreeSet<&str> {
        self.ledger
            .profiles()
            .flat_map(|profile| profile.properties.keys())
            .map(String::as_str)
            .collect()
    }

    /// The field of an OpenCL property. Its type is inferred from the driver's name for it, and from the
    /// values that the fleet has.
    fn opencl_property(&self, typed: &str) -> Result<Field, String> {
        let (keys, short) = (self.opencl_keys(), short_name(typed));
        let Some(key) = keys.iter().find(|key| short_name(key) == short).map(|&key| key.to_owned())
        else {
            let names: Vec<_> = keys.iter().map(|key| short_name(key)).collect();
            let hint = did_you_mean(&short, names.iter().map(String::as_str));
            return Err(format!("no GPU has the OpenCL property '{short}'{hint}"));
        };
        let values = || self.ledger.profiles().filter_map(|profile| profile.properties.get(&key));
        let value_type = match () {
            () if values().all(|text| matches!(text.as_str(), "CL_TRUE" | "CL_FALSE")) => {
                ValueType::Flag
            }
            () if !values().all(|text| text.parse::<i64>().is_ok()) => ValueType::Unspecified,
            () if key.contains("MEM") && key.ends_with("_SIZE") => ValueType::Bytes,
            () => ValueType::Number,
        };
        let get = Arc::new(move |row: Row| {
            let views = row.gpu.iter().flat_map(|gpu| &gpu.facts.opencl);
            let text = views
                .filter_map(|view| row.ledger.profile(view.profile))
                .find_map(|profile| profile.properties.get(&key));
            match value_type {
                ValueType::Flag => text.map(|text| text == "CL_TRUE").into(),
                ValueType::Unspecified => text.into(),
                _ => text.and_then(|text| text.parse::<i64>().ok()).into(),
            }
        });
        Ok(Field {
            column: Column::new(&format!("opencl.{short}"), value_type),
            of_gpu: true,
            of_job: false,
            origin: Origin::Ledger,
            traits: Traits::default_for(Origin::Ledger),
            is_label: false,
            get,
        })
    }

    /// Every field, with the labels and OpenCL properties that the fleet has.
    pub(crate) fn describe(&self) -> Table {
        let row_of = |subject: &str, field: Field, help: &str| {
            let type_name = match field.column.value_type {
                ValueType::Unspecified => "text".to_owned(),
                value_type => value_type.name(),
            };
            Value::record([
                ("name", field.column.name.into()),
                ("subject", subject.into()),
                ("type", type_name.into()),
                ("unit", Some(field.column.unit).filter(|unit| !unit.is_empty()).into()),
                ("past", field.origin.in_ledger().into()),
                ("help", help.into()),
            ])
        };
        let row = |field: Field, help: &str| {
            row_of(if field.of_gpu { "gpu" } else { "node" }, field, help)
        };
        let of_port =
            Port::fields().iter().map(|field| row_of("port", Field::of_port(field), field.help));
        let of_job = Job::fields().iter().map(|field| {
            // All of a job's fields are kept, though not in the ledger.
            row_of("job", Field { origin: Origin::Ledger, ..Field::of_job(field) }, field.help)
        });
        let of_gpu = Gpu::fields().iter().map(|field| row(Field::of_gpu(field), field.help));
        let of_node = Node::fields().iter().map(|field| row(Field::of_node(field), field.help));
        let labels = self
            .label_keys()
            .into_iter()
            .filter_map(|key| Some(row(self.label(key).ok()?, "A label")));
        let properties = self
            .opencl_keys()
            .into_iter()
            .filter_map(|key| Some(row(self.opencl_property(key).ok()?, key)));
        Table::from_records(
            of_gpu.chain(of_node).chain(of_port).chain(of_job).chain(labels).chain(properties),
        )
    }
}

fn job_field(typed: &str) -> Result<Field, String> {
    let field = Job::fields().iter().find(|field| field.name().eq_ignore_ascii_case(typed));
    field.map(Field::of_job).ok_or_else(|| {
        let names = Job::fields().iter().map(|field| field.name());
        match closest(typed, names.clone()) {
            Some(name) => format!("a job has no field '{typed}'; did you mean '{name}'?"),
            None => {
                format!("a job has no field '{typed}'; it has {}", Vec::from_iter(names).join(", "))
            }
        }
    })
}

/// `CL_DEVICE_MAX_COMPUTE_UNITS` is `max_compute_units`.
fn short_name(property: &str) -> String {
    let lower = property.to_ascii_lowercase();
    lower.trim_start_matches("cl_").trim_start_matches("device_").to_owned()
}
