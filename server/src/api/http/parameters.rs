//! The types of parameters. They take what the command line's flags take.

use std::borrow::Cow;

use gpuinv_model::{
    text::{join_filters, truncate},
    time::{millis, parse_age, parse_duration, parse_time, parse_time_at},
};
use gpuinv_proto::v1::{EventKind, ReportKind, Selection};
use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{error::RequestError, service::Service};

macro_rules! schema {
    ($name:ty $(where $generic:ident)?, $schema:tt) => {
        impl$(<$generic: Named>)? JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a text, or a list of texts")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Vec<String> {
    fn from(texts: OneOrMany) -> Self {
        match texts {
            OneOrMany::One(text) => vec![text],
            OneOrMany::Many(texts) => texts,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub(super) struct Targets(pub Vec<String>);

impl TryFrom<OneOrMany> for Targets {
    type Error = &'static str;

    /// A script whose list came out empty must not get the whole fleet.
    fn try_from(texts: OneOrMany) -> Result<Self, Self::Error> {
        let targets = Some(Vec::from(texts)).filter(|targets| !targets.is_empty());
        targets.map(Self).ok_or("the list is empty; name a target, or leave it out")
    }
}

schema!(Targets, {
    "type": ["array", "string"],
    "minItems": 1,
    "items": { "type": "string" },
    "description": "Nodes, host lists, NODE/PCI, NODE/INDEX, UUIDs or serial numbers",
});

/// One filter, which is empty if none was given.
#[derive(Default, Deserialize)]
#[serde(from = "OneOrMany")]
pub(super) struct Filter(pub String);

impl From<OneOrMany> for Filter {
    fn from(texts: OneOrMany) -> Self {
        Self(join_filters(&Vec::from(texts)))
    }
}

schema!(Filter, {
    "type": ["array", "string"],
    "items": { "type": "string" },
    "description": "Only what matches, as in `model ~ h100 and not stale`. If there are several, all must",
});

pub(super) fn select(targets: Targets, filter: Filter, at_ms: Option<i64>) -> Option<Selection> {
    Some(Selection { targets: targets.0, filter: filter.0, at_ms })
}

/// Names, which may be given one by one, or with commas between them.
#[derive(Default, Deserialize)]
#[serde(from = "OneOrMany")]
pub(super) struct Names(pub Vec<String>);

impl From<OneOrMany> for Names {
    fn from(texts: OneOrMany) -> Self {
        Self(Vec::from(texts).iter().flat_map(|text| text.split(',')).map(str::to_owned).collect())
    }
}

schema!(Names, { "type": ["array", "string"], "items": { "type": "string" } });

/// A time as it was typed, since an age counts from the server's time and not from its machine's.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Time(String);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_time(&text) {
            Ok(_) => Ok(Self(text)),
            Err(_) if parse_time(&text.replace(' ', "+")).is_ok() => {
                Err("in a URL, '+' means a space; write it as %2B".to_owned())
            }
            Err(why) => Err(why),
        }
    }
}

schema!(Time, { "type": "string", "examples": ["1h", "2026-03-01T14:30:00Z"] });

impl Time {
    pub(super) fn millis(&self, service: &Service) -> Result<i64, RequestError> {
        self.millis_in(service, TimeZone::system())
    }

    pub(super) fn millis_in(&self, service: &Service, zone: TimeZone) -> Result<i64, RequestError> {
        parse_time_at(&self.0, service.now_ms(), zone).map_err(RequestError::Invalid)
    }
}

pub(super) fn time_ms(service: &Service, time: Option<Time>) -> Result<Option<i64>, RequestError> {
    time.map(|time| time.millis(service)).transpose()
}

/// A length of time that starts now, in milliseconds.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Duration(pub i64);

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(millis).map(Self)
    }
}

schema!(Duration, { "type": "string", "examples": ["5m"] });

/// A length of time that ends now, in milliseconds.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Age(pub i64);

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_age(&text).map(Self)
    }
}

schema!(Age, { "type": "string", "examples": ["2h"] });

/// One of the API's enumerations. A value that it gains is taken and described with no change here.
pub(super) trait Named: Copy + TryFrom<i32> {
    fn name(self) -> String;

    fn all() -> impl Iterator<Item = Self> {
        // The numbers may have gaps.
        (1..256).filter_map(|number| Self::try_from(number).ok())
    }

    fn names() -> Vec<String> {
        Self::all().map(Self::name).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Self::all().find(|kind| kind.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let (text, names) = (truncate(text, 50), Self::names().join(", "));
            format!("there is no kind '{text}'; the kinds are {names}")
        })
    }
}

impl Named for EventKind {
    fn name(self) -> String {
        EventKind::name(self)
    }
}

impl Named for ReportKind {
    fn name(self) -> String {
        ReportKind::name(self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String", bound = "")]
pub(super) struct Kind<E: Named>(pub E);

impl<E: Named> TryFrom<String> for Kind<E> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        E::parse(&text).map(Self)
    }
}

schema!(Kind<E> where E, { "type": "string", "enum": E::names() });

#[derive(Default, Deserialize)]
#[serde(try_from = "Names")]
pub(super) struct EventKinds(pub Vec<i32>);

impl TryFrom<Names> for EventKinds {
    type Error = String;

    fn try_from(names: Names) -> Result<Self, String> {
        let kinds = names.0.iter().map(|name| EventKind::parse(name).map(i32::from));
        kinds.collect::<Result<_, _>>().map(Self)
    }
}

schema!(EventKinds, { "type": "array", "items": { "type": "string", "enum": EventKind::names() } });
