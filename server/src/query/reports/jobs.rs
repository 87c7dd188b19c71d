//! The report on who used what in a period.
//!
//! It takes the jobs' shares out of the cards' usage, and the rest is nobody's. So it adds up to the
//! report on energy, which reads the same usage.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

use foldhash::HashMap;
use gpuinv_model::{
    Column, Table, Value, ValueType,
    fields::{JobRow, JobUsage},
    time::{HOUR, SECOND},
};
use gpuinv_proto::v1::{Holder, Subject};

use super::{Cell, UsageReport, group_keys, number, tabulate, usage::Coverage};
use crate::{
    error::RequestError,
    query::{Catalogue, Field, Filter, PastQuery, field::keep_distinct, jobs::job_row},
    series::{Divider, NodeUsage, Usage},
    state::{
        Ledger,
        jobs::{CardShare, NodeShares, Share},
    },
};

const MAX_GROUPS: usize = 200_000;
/// Energy that nobody held at any time, and that is below this part of the whole, is from rounding.
const MAX_ROUNDING_DIVISOR: i64 = 10_000;
/// No user stands for nobody, so a job whose user is not known has this one.
const UNKNOWN_USER: &str = "unknown";

/// A filter and group keys, which may name the fields of both jobs and GPUs.
pub(crate) struct JobQuery {
    filter: Filter,
    keys: Vec<Field>,
    /// All that the two name. Usage is first summed by the values of these.
    job_fields: Vec<Field>,
    card_fields: Vec<Field>,
}

impl JobQuery {
    pub(crate) fn new(ledger: &Ledger, filter: &str, group_by: &[String]) -> Result<Self, String> {
        let catalogue = Catalogue { ledger, subject: Subject::Jobs, ledger_only: true };
        let (filter, keys) = (Filter::parse(filter, catalogue)?, group_keys(catalogue, group_by)?);
        let mut fields = Vec::from_iter(keys.iter().chain(filter.fields()).cloned());
        keep_distinct(&mut fields);
        let (job_fields, card_fields) = fields.into_iter().partition(|field| field.of_job);
        Ok(Self { filter, keys, job_fields, card_fields })
    }

    pub(crate) fn of_cards(&self, ledger: &Ledger) -> PastQuery {
        PastQuery::with_keys(ledger, self.card_fields.clone())
    }

    /// A field's value among those of `job_fields` and `card_fields`. `None` if it is not there.
    fn value(&self, field: &Field, of_job: &[Value], of_card: &[Value]) -> Option<Value> {
        let mut all =
            self.job_fields.iter().zip(of_job).chain(self.card_fields.iter().zip(of_card));
        all.find(|(other, _)| other.column.name == field.column.name)
            .map(|(_, value)| value.clone())
    }
}

pub(crate) struct JobReport<'a> {
    cards: UsageReport<'a>,
    query: JobQuery,
    /// The values of `job_fields` for each group of jobs.
    job_groups: Vec<Vec<Value>>,
    job_group_by_text: HashMap<String, u32>,
    /// By the groups of the job and the card. The first is `None` for jobs that the filter leaves out.
    sums: HashMap<(Option<u32>, u32), Share>,
    /// By node and hour.
    undivided: BTreeMap<(String, i64), Vec<GroupedShare>>,
}

/// A share, with its job's group.
type GroupedShare = (Option<u32>, CardShare);

impl<'a> JobReport<'a> {
    pub(crate) fn new(cards: UsageReport<'a>, query: JobQuery) -> Self {
        let (job_groups, job_group_by_text, sums, undivided) = Default::default();
        Self { cards, query, job_groups, job_group_by_text, sums, undivided }
    }

    /// As [`UsageReport::add`].
    pub(crate) fn add(&mut self, node: &str, span: Range<i64>, shares: NodeShares) {
        // A day has many jobs on few cards.
        let mut coverages = Vec::<(u64, Coverage)>::new();
        for job in shares.jobs {
            let mut job_group = None;
            let mut holder = Some(job.holder);
            for card in job.cards {
                let known = coverages.iter().find(|(id, _)| *id == card.card).map(|(_, it)| *it);
                let coverage = known.unwrap_or_else(|| {
                    coverages.push((card.card, self.cards.coverage(node, card.card, &span)));
                    coverages[coverages.len() - 1].1
                });
                if let Some(holder) = holder.take_if(|_| !matches!(coverage, Coverage::None)) {
                    job_group = self.job_group(holder);
                }
                match coverage {
                    Coverage::Whole { group } => {
                        *self.sums.entry((job_group, group)).or_default() += card.share;
                    }
                    Coverage::Partial => {
                        if self.cards.add_undivided(node, span.start, card.card, &Usage::default())
                        {
                            let hour = self.undivided.entry((node.to_owned(), span.start));
                            hour.or_default().push((job_group, card));
                        }
                    }
                    Coverage::None => {}
                }
            }
        }
    }

    fn job_group(&mut self, mut holder: Holder) -> Option<u32> {
        holder.user.get_or_insert_with(|| UNKNOWN_USER.to_owned());
        let (job, mut text) = (JobRow::new(&holder), String::with_capacity(64));
        let row = job_row(&self.cards.fleet.ledger, &job);
        let values = Vec::from_iter(self.query.job_fields.iter().map(|field| field.value(row)));
        // Writing to a string cannot fail.
        values.iter().for_each(|value| _ = write!(text, "{}{value}\0", u8::from(value.is_known())));
        if let Some(&group) = self.job_group_by_text.get(&text) {
            return Some(group);
        }
        let may_match = self.query.filter.may_match(&|field| self.query.value(field, &values, &[]));
        (may_match && self.job_groups.len() <= MAX_GROUPS).then(|| {
            self.job_group_by_text.insert(text, self.job_groups.len() as u32);
            self.job_groups.push(values);
            self.job_groups.len() as u32 - 1
        })
    }

    pub(crate) fn take_undivided(
        &mut self,
    ) -> Result<BTreeMap<(String, i64), NodeUsage>, RequestError> {
        self.cards.take_undivided()
    }

    /// As [`UsageReport::divide`].
    pub(crate) fn divide(&mut self, node: &str, hour_ms: i64, used: NodeUsage, samples: &Divider) {
        let shares = self.undivided.remove(&(node.to_owned(), hour_ms)).unwrap_or_default();
        let hour = self.cards.clip(&(hour_ms..hour_ms + HOUR));
        for (&card, &total) in &used.cards {
            let before = samples.divide(card, total);
            let during = |period: &Range<i64>| before(period.end).minus(before(period.start));
            for (piece, group) in self.cards.timeline.pieces(node, card, hour.clone()) {
                let own = shares.iter().filter(|(_, share)| share.card == card);
                let part =
                    |(job, share): &(_, CardShare)| (*job, part_of(share, hour_ms, &piece, during));
                let parts = Vec::from_iter(own.map(part));
                // Without samples a card's hour is divided evenly, and its jobs may have had more.
                let energy_mj: f64 = parts.iter().map(|(_, part)| part.energy_mj as f64).sum();
                let room = (during(&piece).energy_mj as f64 / energy_mj).clamp(0.0, 1.0);
                for (job_group, mut part) in
                    parts.into_iter().filter(|(_, it)| *it != Share::default())
                {
                    if energy_mj > 0.0 {
                        part.energy_mj = part.scaled(room).energy_mj;
                    }
                    *self.sums.entry((job_group, group)).or_default() += part;
                }
            }
        }
        self.cards.divide(node, hour_ms, used, samples);
    }

    /// What is left of each group of cards.
    fn unheld(&self) -> BTreeMap<u32, Share> {
        let mut rest = BTreeMap::<_, Share>::new();
        for ((group, _), usage) in &self.cards.sums {
            *rest.entry(*group).or_default() += Share::whole(usage);
        }
        let wholes = rest.clone();
        for (&(_, group), &share) in &self.sums {
            rest.entry(group).and_modify(|rest| *rest = *rest - share);
        }
        // Rounding leaves a little of cards that were always held.
        rest.retain(|group, rest| {
            let has_energy = rest.usage().energy_kwh > Some(0.0)
                && rest.energy_mj > wholes[group].energy_mj / MAX_ROUNDING_DIVISOR;
            rest.held_ms >= SECOND || has_energy
        });
        rest
    }

    pub(crate) fn table(self) -> Result<Table, RequestError> {
        if self.job_groups.len() > MAX_GROUPS {
            return Err(RequestError::Invalid(format!(
                "that is over {MAX_GROUPS} groups of jobs; ask for a shorter period, or group by less"
            )));
        }
        let (query, nobody) = (&self.query, vec![Value::Unknown; self.query.job_fields.len()]);
        // Without the user, nobody's row would run together with that of jobs that lack a key.
        let tells_held = query.keys.iter().all(|field| field.column.name != "user");
        let held =
            BTreeMap::from_iter(&self.sums).into_iter().filter_map(|(&(job, card), &share)| {
                Some((&self.job_groups[job? as usize], card, true, share))
            });
        let unheld = self.unheld().into_iter().map(|(card, share)| (&nobody, card, false, share));
        let items = held.chain(unheld).filter_map(|(of_job, card, is_held, share)| {
            let value = |field: &Field| {
                query.value(field, of_job, &self.cards.timeline.groups[card as usize])
            };
            let keys = query.keys.iter().map(|field| value(field).unwrap_or_default());
            let keys = keys.chain(tells_held.then_some(is_held.into()));
            query.filter.may_match(&value).then(|| (keys.collect(), (is_held, share)))
        });
        let keys = query.keys.iter().map(|field| field.column.clone());
        let keys = keys.chain(tells_held.then(|| Column::new("held", ValueType::Flag)));
        let cells: [Cell<(bool, Share)>; 5] = [
            (number("gpu_hours"), |all| total(all).gpu_hours.into()),
            (number("util").in_unit("%"), |all| total(all).util.into()),
            (number("sm_active").in_unit("%"), |all| total(all).sm_active.into()),
            (number("idle_hours"), |all| total(all).idle_hours.filter(|_| all[0].0).into()),
            (number("energy_kwh").in_unit("kWh"), |all| total(all).energy_kwh.into()),
        ];
        Ok(tabulate(keys.collect(), items, &cells))
    }
}

fn total(shares: &[(bool, Share)]) -> JobUsage {
    shares.iter().map(|(_, share)| *share).sum::<Share>().usage()
}

/// The part of a job's hour that lies in `piece`. `during` gives the card's usage in any period.
fn part_of(
    share: &CardShare,
    hour_ms: i64,
    piece: &Range<i64>,
    during: impl Fn(&Range<i64>) -> Usage,
) -> Share {
    let (held, whole) = (share.period(hour_ms), share.share);
    // A tick counts in the hour in which it ends, so the hour's first piece has the whole of it.
    let start_ms = if piece.start == hour_ms { held.start } else { held.start.max(piece.start) };
    let overlap = start_ms..held.end.min(piece.end);
    if overlap.is_empty() {
        return Share::default();
    }
    let by_time = (overlap.end - overlap.start) as f64 / (held.end - held.start) as f64;
    let (part, all) = (during(&overlap), during(&held));
    let by = |amount: fn(&Usage) -> i64| match amount(&all) {
        1.. => whole.scaled(amount(&part) as f64 / amount(&all) as f64),
        _ => whole.scaled(by_time),
    };
    Share {
        util_percent_ms: by(|usage| usage.percent_ms).util_percent_ms,
        sm_percent_ms: by(|usage| usage.sm_percent_ms).sm_percent_ms,
        energy_mj: by(|usage| usage.energy_mj).energy_mj,
        ..whole.scaled(by_time)
    }
}
