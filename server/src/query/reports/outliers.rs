//! The report on GPUs that are unlike the others.

use gpuinv_model::{Column, Table, ValueType};

use super::{Reporter, number};
use crate::{
    health::{Deviation, Peers, deviations},
    state::record::Slot,
};

/// Those that are halfway to a finding are listed too.
const MIN_SCORE: f64 = 0.5;

impl Reporter<'_> {
    /// The most unlike first. They are compared with the whole fleet, whichever are selected.
    pub(crate) fn outliers(&self) -> Table {
        let (peers, mut found) = (Peers::count(self.fleet, self.now_ms), Vec::new());
        for (node, slot) in
            self.selected.gpus(self.fleet, self.now_ms).filter(|(node, _)| !node.stale)
        {
            let own = deviations(&peers, node, slot).into_iter();
            found.extend(own.filter(|it| it.score >= MIN_SCORE).map(|it| (slot, it)));
        }
        found.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        let text = |name| Column::new(name, ValueType::Text);
        let columns = vec![
            Column::new("node", ValueType::Host),
            Column::new("pci", ValueType::Address),
            text("model"),
            text("serial"),
            text("field"),
            number("value"),
            number("usual"),
            text("among"),
            number("score"),
        ];
        let row = |(slot, deviation): (&Slot, Deviation)| {
            vec![
                (&slot.node).into(),
                (&slot.facts.pci).into(),
                (&slot.facts.model).into(),
                (&slot.facts.serial).into(),
                deviation.field.into(),
                (deviation.value.round() as i64).into(),
                (deviation.usual.round() as i64).into(),
                deviation.among.name().into(),
                // Rounded down, so that 1 always means a finding.
                ((deviation.score * 100.0).floor() / 100.0).into(),
            ]
        };
        Table { columns, rows: found.into_iter().map(row).collect() }
    }
}
