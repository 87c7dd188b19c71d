//! Streams stored samples as a table.

use std::ops::Range;

use gpuinv_model::{Column, Metric, Table, Value, ValueType};
use gpuinv_proto::v1::{ListSamplesRequest, ListSamplesResponse};
use tonic::{Response, Status};

use super::{
    Api,
    parts::{self, Parts},
    unreadable,
};
use crate::{
    fleet::{
        Ledger,
        select::{Chosen, Part},
    },
    series::Samples,
};

pub(super) fn list(
    api: &Api,
    request: ListSamplesRequest,
) -> Result<Response<Parts<ListSamplesResponse>>, Status> {
    let period = request.since_ms..request.until_ms.unwrap_or(i64::MAX);
    if period.is_empty() {
        return Err(Status::invalid_argument("the period ends before it begins"));
    }
    let (store, fleet) = (api.store.clone(), api.writer.fleet());
    let chosen = Chosen::by(&fleet.ledger, &request.selection.unwrap_or_default().targets)?;
    Ok(parts::produced(|sink| async move {
        let send = async |table| {
            for part in parts::of_table(table) {
                sink.send(ListSamplesResponse { table: Some(part) }).await?;
            }
            Ok::<_, Status>(())
        };
        send(Table { columns: columns(), rows: Vec::new() }).await?;
        for (node, part) in &chosen.0 {
            let Some(live) = fleet.live.node(node) else { continue };
            let mut blocks = store.blocks(node, live, &period);
            while let Some(samples) = blocks.next().await.map_err(unreadable)? {
                let rows = rows(&fleet.ledger, node, part, &samples, &period);
                send(Table { columns: Vec::new(), rows }).await?;
            }
        }
        Ok(())
    }))
}

fn columns() -> Vec<Column> {
    let place = [
        ("time", ValueType::Time),
        ("node", ValueType::Host),
        ("pci", ValueType::Address),
        ("uuid", ValueType::Text),
    ];
    let place = place.into_iter().map(|(name, value_type)| Column::new(name, value_type));
    place.chain(Metric::ALL.iter().map(|metric| metric.column())).collect()
}

fn rows(
    ledger: &Ledger,
    node: &str,
    part: &Part,
    samples: &Samples,
    period: &Range<i64>,
) -> Vec<Vec<Value>> {
    let seats = samples
        .layout
        .gpus
        .iter()
        .enumerate()
        .filter(|(_, seat)| part.includes(&seat.slot, seat.card));
    let mut rows = Vec::new();
    for (tick, &time_ms) in
        samples.times_ms.iter().enumerate().filter(|(_, time_ms)| period.contains(time_ms))
    {
        for (gpu, seat) in seats.clone() {
            let readings = samples.readings(gpu, tick);
            let pci = Some(&seat.slot).filter(|slot| slot.contains(':'));
            let uuid = ledger.card(seat.card).map(|card| &card.uuid);
            let place = [Value::Time(time_ms), node.into(), pci.into(), uuid.into()];
            let values = Metric::ALL.iter().map(|&metric| metric.value(readings[metric]));
            rows.push(place.into_iter().chain(values).collect());
        }
    }
    rows
}
