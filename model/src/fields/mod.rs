//! The tables of fields. Columns, JSON, `show` and change events all read them, so a new field is
//! one new row.

mod gpu;
mod job;
mod node;
mod port;
pub mod records;

use std::sync::Arc;

pub use gpu::{Gpu, GpuRow};
pub use job::{Job, JobRow, JobUsage};
pub use node::{Node, NodeRow};
pub use port::{Port, PortRow};

use crate::{Column, SortOrder, Table, Value, text::did_you_mean};

/// The values of the `health` fields, best first.
const HEALTHS: &[&str] = &["ok", "warning", "critical"];

/// What a table of fields describes: GPUs, nodes, network ports or jobs.
pub trait Subject: Sized + 'static {
    /// The borrowed data of one of them.
    type Row<'a>;

    fn fields() -> &'static [Field<Self>];
}

/// Where a field's value comes from, which decides where it can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Read on the node. A change is an event.
    Fact,
    /// Read on the node. A change is stored but makes no event, because it is routine or another
    /// event covers it.
    Detail,
    /// Computed by the server and kept in its ledger.
    Ledger,
    /// Read on the node, and kept only as the latest value.
    Latest,
    /// Known to the server only, and only as the latest value.
    Contact,
}

impl Origin {
    /// Whether an agent knows the value without a server.
    pub fn on_node(self) -> bool {
        matches!(self, Self::Fact | Self::Detail | Self::Latest)
    }

    /// Whether the ledger holds the value. Only then does it have a history, and can be watched.
    pub fn in_ledger(self) -> bool {
        matches!(self, Self::Fact | Self::Detail | Self::Ledger)
    }
}

/// Which of the ledger's records must be replayed to know a field's value at a past time. Each level
/// includes those before it. Most records come from jobs, so the lower levels are much cheaper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replay {
    /// What nodes have reported about themselves and their GPUs.
    Facts,
    /// Also labels, findings and cordons.
    Lasting,
    /// Also the stale, busy and lease records.
    Everything,
}

/// What filters, history and placement need to know about a field.
#[derive(Clone, Debug)]
pub struct Traits {
    /// All the values that the field can have. Empty if they are not a fixed set.
    pub choices: Arc<[String]>,
    /// The value stays the same while jobs and faults come and go. Placement uses only such fields
    /// to decide whether a waiting job can ever run.
    pub stable: bool,
    pub replay: Replay,
}

impl Traits {
    /// The traits of a field whose row does not set them.
    pub fn default_for(origin: Origin) -> Self {
        Self {
            choices: Arc::default(),
            stable: matches!(origin, Origin::Fact | Origin::Detail),
            replay: if origin == Origin::Ledger { Replay::Lasting } else { Replay::Facts },
        }
    }
}

type Getter<S> = Arc<dyn Fn(&<S as Subject>::Row<'_>) -> Value + Send + Sync>;

/// One row of a table of fields.
pub struct Field<S: Subject> {
    pub column: Column,
    pub origin: Origin,
    pub traits: Traits,
    /// The heading under which `show` prints it.
    pub section: &'static str,
    pub help: &'static str,
    get: Getter<S>,
}

impl<S: Subject> Field<S> {
    fn new(
        section: &'static str,
        column: Column,
        origin: Origin,
        help: &'static str,
        get: impl Fn(&S::Row<'_>) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self {
            column,
            origin,
            traits: Traits::default_for(origin),
            section,
            help,
            get: Arc::new(get),
        }
    }

    /// The field has only these values. A filter that names another is refused.
    fn one_of(mut self, choices: impl IntoIterator<Item = impl ToString>) -> Self {
        self.traits.choices = choices.into_iter().map(|choice| choice.to_string()).collect();
        self
    }

    /// The field has only these values, and they sort in this order.
    fn ranked(self, choices: &'static [&'static str]) -> Self {
        self.one_of(choices).sorted(SortOrder::Ranked(choices))
    }

    fn sorted(mut self, order: SortOrder) -> Self {
        self.column.sort_order = order;
        self
    }

    /// See [`Traits::stable`].
    fn stable(mut self, stable: bool) -> Self {
        self.traits.stable = stable;
        self
    }

    fn replay(mut self, replay: Replay) -> Self {
        self.traits.replay = replay;
        self
    }

    /// The field with this name, in any letter case.
    pub fn named(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let field = S::fields().iter().find(|field| field.name().eq_ignore_ascii_case(name));
        field.cloned().ok_or_else(|| {
            let hint = did_you_mean(name, S::fields().iter().map(Self::name));
            format!("there is no field '{name}'{hint}")
        })
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    pub fn value(&self, row: &S::Row<'_>) -> Value {
        (self.get)(row)
    }
}

impl<S: Subject> Clone for Field<S> {
    fn clone(&self) -> Self {
        Self {
            column: self.column.clone(),
            traits: self.traits.clone(),
            get: Arc::clone(&self.get),
            ..*self
        }
    }
}

/// The fields with these names, or all of them for no names.
pub fn select<S: Subject>(names: &[impl AsRef<str>]) -> Result<Vec<Field<S>>, String> {
    match names {
        [] => Ok(S::fields().to_vec()),
        _ => names.iter().map(|name| Field::named(name.as_ref())).collect(),
    }
}

pub fn table<'a, S: Subject>(
    fields: &[Field<S>],
    rows: impl IntoIterator<Item = S::Row<'a>>,
) -> Table {
    let values = |row| fields.iter().map(|field| field.value(&row)).collect();
    Table {
        columns: fields.iter().map(|field| field.column.clone()).collect(),
        rows: rows.into_iter().map(values).collect(),
    }
}

/// Builds a table of fields from rows of `name: Type "unit", Origin, "help" => value;`.
/// Calls after the origin, as in `Fact.stable(false)`, override the default traits and sort order.
macro_rules! field_table {
    ($row:ident; $($section:literal {
        $($name:ident: $type:ident $($unit:literal)?, $origin:ident $(.$modifier:ident($argument:expr))*,
          $help:literal => $value:expr;)*
    })*) => {
        vec![$($(Field::new(
            $section,
            $crate::Column::new(stringify!($name), $crate::ValueType::$type)$(.in_unit($unit))?,
            Origin::$origin,
            $help,
            |$row: &Row<'_>| $crate::Value::from($value),
        )$(.$modifier($argument))*),*),*]
    };
}
use field_table;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn names<S: Subject>() -> BTreeSet<&'static str> {
        let names: BTreeSet<_> = S::fields().iter().map(Field::name).collect();
        assert_eq!(names.len(), S::fields().len(), "two fields share a name");
        names
    }

    #[test]
    fn the_names_that_scripts_rely_on_exist() {
        let gpu = "node pci uuid serial vendor model memory compute_capability driver numa index \
                   minor sources opencl state stale health available util temp power memory_used";
        assert!(gpu.split_whitespace().all(|name| names::<Gpu>().contains(name)));
        assert!(["name", "stale", "last_seen"].iter().all(|name| names::<Node>().contains(name)));
    }

    #[test]
    fn a_misspelt_field_gets_a_suggestion() {
        let error = Field::<Gpu>::named("memroy").err().unwrap();
        assert_eq!(error, "there is no field 'memroy'; did you mean 'memory'?");
    }
}
