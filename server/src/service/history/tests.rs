//! The past as the service tells it, on both databases.

use std::{ops::Range, time::Duration};

use futures_util::TryStreamExt;
use gpuinv_model::{
    Metric, Table,
    time::{DAY, HOUR},
};
use gpuinv_test_postgres::Database;

use super::*;
use crate::{
    service::parts::Parts,
    store::{Retention, writer::Urgency},
    testing::{
        Agent, Place, START_MS, address, deliver, gpu, lines, matching, on_both_databases,
        open_store, port, split,
    },
};

on_both_databases![
    usage_goes_under_the_value_that_held_at_the_time,
    a_field_without_a_past_is_refused,
    jobs_divide_usage_for_as_long_as_they_are_kept,
    periods_add_up_with_samples_and_with_hourly_rows_alone,
    a_report_goes_by_the_readers_days_and_months,
    a_reports_days_are_sorted_and_limited_together,
    a_filter_on_events_reads_what_was_true_at_the_event,
    a_followed_filter_does_too,
    a_renamed_nodes_past_is_under_its_present_name,
    a_filter_on_samples_reads_what_was_true_at_each_sample,
    steps_hold_only_the_samples_of_the_period,
    utilisation_goes_by_sm_active_where_that_is_known,
    mig_devices_and_ports_have_samples_of_their_own,
];

/// One node with one GPU, which ticks each minute. Times count from midnight.
struct World {
    service: Service,
    agent: Agent,
    _place: Place,
}

fn a100(card: &str) -> GpuFacts {
    GpuFacts { model: Some("A100".into()), pci_id: Some("10de:20f1".into()), ..gpu(1, card) }
}

impl World {
    async fn new(database: Option<Database>) -> Self {
        let (store, writer, place) = open_store(database).await;
        let service = Service::new(store, writer, Default::default(), None);
        Self { service, agent: Agent::new("n", [a100("old")]), _place: place }
    }

    /// Ticks at the end of each minute of a period. A change shows in one more tick, at its start.
    async fn run(&mut self, period: Range<i64>, watts: i64) {
        self.agent.readings[Metric::Power] = Some(watts * 1000);
        self.agent.readings[Metric::Util] = Some(watts / 10);
        let times = (period.start..=period.end).step_by(MINUTE as usize);
        let batch = self.agent.batch(times.map(|time_ms| START_MS + time_ms));
        let delivered = self.service.writer.write(Urgency::Now, |draft| deliver(draft, "n", batch));
        assert_eq!(delivered.await.unwrap().unwrap(), [""; 0]);
    }

    /// Deletes what is no longer kept at a time.
    async fn expire(&self, time_ms: i64) {
        self.service.writer.write(Urgency::Now, |draft| draft.seal("n")).await.unwrap();
        let [keep_samples, keep_rollups] = [14, 400].map(|days| Duration::from_secs(days * 86_400));
        let retention = Retention { keep_samples, keep_rollups };
        while self.service.store.delete_expired(retention, START_MS + time_ms).await.unwrap() {}
    }

    async fn report(
        &self,
        kind: ReportKind,
        filter: &str,
        by: &str,
        period: Range<i64>,
    ) -> Result<Table, RequestError> {
        let (since_ms, until_ms) = (Some(START_MS + period.start), Some(START_MS + period.end));
        let (selection, group_by) = (matching(filter), vec![by.to_owned()]);
        let request = MakeReportRequest {
            kind: kind.into(),
            selection,
            group_by,
            since_ms,
            until_ms,
            ..Default::default()
        };
        let mut parts = self.service.make_report(&Caller::default(), request).await?;
        let mut table = Table::default();
        while let Some(part) = parts.try_next().await? {
            assert_eq!((part.since_ms, part.until_ms), (since_ms, until_ms));
            table.append(part.table.unwrap());
        }
        Ok(table)
    }

    async fn energy(&self, filter: &str, by: &str, period: Range<i64>) -> Vec<String> {
        let table = self.report(ReportKind::Energy, filter, by, period).await.unwrap();
        lines(&table, &format!("{by} energy_kwh gpu_hours"))
    }

    async fn samples(
        &self,
        filter: &str,
        step_ms: Option<i64>,
        period: Range<i64>,
    ) -> Result<Table, RequestError> {
        let (since_ms, until_ms) = (START_MS + period.start, Some(START_MS + period.end));
        self.list(ListSamplesRequest {
            selection: matching(filter),
            since_ms,
            until_ms,
            step_ms,
            devices: 0,
        })
        .await
    }

    async fn list(&self, request: ListSamplesRequest) -> Result<Table, RequestError> {
        let mut parts = self.service.list_samples(&Caller::default(), request).await?;
        let mut table = Table::default();
        while let Some(part) = parts.try_next().await? {
            table.append(part.table.unwrap());
        }
        Ok(table)
    }

    async fn listen(
        &self,
        filter: &str,
        kinds: &[EventKind],
        follow: bool,
    ) -> Result<Parts<ListEventsResponse>, RequestError> {
        let kinds = kinds.iter().map(|&kind| kind.into()).collect();
        let request =
            ListEventsRequest { selection: matching(filter), kinds, follow, ..Default::default() };
        self.service.list_events(&Caller::default(), request).await
    }

    async fn events(&self, filter: &str, kinds: &[EventKind]) -> Vec<String> {
        let parts = self.listen(filter, kinds, false).await.unwrap();
        let parts: Vec<_> = parts.try_collect().await.unwrap();
        parts.into_iter().flat_map(|part| part.events).map(|event| event.summary).collect()
    }
}

async fn usage_goes_under_the_value_that_held_at_the_time(mut world: World) {
    world.agent.node.labels.insert("rack".into(), "r1".into());
    world.run(-DAY..10 * HOUR + 15 * MINUTE, 100).await;
    world.agent.gpus[0].driver_version = Some("570.1".into());
    world.run(10 * HOUR + 15 * MINUTE..10 * HOUR + 45 * MINUTE, 600).await;
    world.agent.node.labels.insert("rack".into(), "r2".into());
    world.run(10 * HOUR + 45 * MINUTE..2 * DAY + MINUTE, 200).await;

    let days = -DAY..2 * DAY;
    let by_driver = ["550.90|3.425|34.25", "570.1|7.746667|37.73"];
    assert_eq!(world.energy("", "driver", days.clone()).await, by_driver);
    let by_rack = ["r1|3.725|34.75", "r2|7.446667|37.23"];
    assert_eq!(world.energy("", "label.rack", days.clone()).await, by_rack);
    let between = "driver > 560 and label.rack = r1";
    assert_eq!(world.energy(between, "node", days.clone()).await, ["n|0.3|0.5"]);
    let used = world.report(ReportKind::Utilization, between, "node", days.clone()).await;
    assert_eq!(lines(&used.unwrap(), "util busy_hours"), ["60|0.3"]);
    assert_eq!(world.energy("", "driver", -DAY..0).await, ["550.90|2.398333|23.98"]);

    // That hour's 0.373333 kWh are now divided by time.
    world.expire(20 * DAY).await;
    assert_eq!(world.energy(between, "node", days).await, ["n|0.186667|0.5"]);
}

async fn a_field_without_a_past_is_refused(mut world: World) {
    world.run(0..MINUTE, 100).await;
    for refused in [
        world.report(ReportKind::Energy, "", "processes", 0..DAY).await.err(),
        world.report(ReportKind::Utilization, "processes ~ ann", "model", 0..DAY).await.err(),
        world.samples("processes ~ ann", None, 0..DAY).await.err(),
        world.listen("processes ~ ann", &[], false).await.err(),
    ] {
        let error = refused.unwrap();
        assert!(matches!(error, RequestError::Invalid(_)));
        assert!(error.to_string().contains("'processes' is kept only as its latest value"));
    }
}

async fn jobs_divide_usage_for_as_long_as_they_are_kept(mut world: World) {
    world.agent.readings[Metric::ProcessCount] = Some(0);
    let job = Process { slot: address(1), compute: true, ..Process::default() };
    for (minutes, watts, job) in [(0..6, 100, None), (6..18, 700, Some(job)), (18..30, 100, None)] {
        world.agent.status.processes = Vec::from_iter(job);
        let period = minutes.start * MINUTE..minutes.end * MINUTE;
        world.run(period.start..period.start, watts).await;
        world.run(period, watts).await;
    }
    assert_eq!(world.energy("", "busy", 0..DAY).await, ["false|0.03|0.3", "true|0.14|0.2"]);

    world.expire(40 * DAY).await;
    let error = world.report(ReportKind::Energy, "busy", "node", 0..DAY).await.unwrap_err();
    assert!(error.to_string().contains("is kept for 30 days"), "{error}");
    assert_eq!(world.energy("model ~ a100", "health", 0..DAY).await, ["ok|0.17|0.5"]);
}

async fn periods_add_up_with_samples_and_with_hourly_rows_alone(mut world: World) {
    let [kolkata, kathmandu] = [330, 345].map(|minutes| DAY - minutes * MINUTE);
    world.run(-DAY..kolkata, 100).await;
    world.run(kolkata..3 * DAY, 700).await;
    let kwh = async |period| -> f64 {
        let table = world.report(ReportKind::Energy, "", "node", period).await.unwrap();
        lines(&table, "energy_kwh")[0].parse().unwrap()
    };
    assert_eq!([kwh(kolkata - DAY..kolkata).await, kwh(kolkata..kolkata + DAY).await], [2.4, 16.8]);
    assert_eq!(kwh(kathmandu..kathmandu + DAY).await, 16.65);
    assert_eq!(kwh(kolkata - 90_000..kolkata + 90_000).await, 0.02);
    for _ in 0..2 {
        for midnight in [kolkata, kathmandu, DAY, DAY + 1, DAY - 1] {
            let (first, second) = (midnight - DAY..midnight, midnight..midnight + DAY);
            let both = kwh(first.start..second.end).await;
            let sum = kwh(first).await + kwh(second).await;
            assert!((sum - both).abs() < 2e-6, "{sum} is not {both}");
        }
        world.expire(20 * DAY).await;
    }
}

async fn a_report_goes_by_the_readers_days_and_months(mut world: World) {
    // Times count from 2024-10-04. This is the start of October in Kolkata.
    let october = -3 * DAY - 330 * MINUTE;
    world.run(october - DAY..october, 100).await;
    world.run(october..october + 36 * HOUR, 700).await;
    let energy = async |by: &str, month: Option<&str>, since_ms| {
        let request = MakeReportRequest {
            kind: ReportKind::Energy.into(),
            group_by: by.split(' ').map(str::to_owned).collect(),
            since_ms,
            until_ms: since_ms.map(|_| START_MS),
            time_zone: "Asia/Kolkata".to_owned(),
            month: month.map(str::to_owned),
            ..MakeReportRequest::default()
        };
        let mut parts = world.service.make_report(&Caller::default(), request).await?;
        let mut table = Table::default();
        while let Some(part) = parts.try_next().await? {
            table.append(part.table.unwrap());
        }
        assert_eq!(table.columns.len(), by.split(' ').count() + 4);
        Ok::<_, RequestError>(lines(&table, &format!("{by} energy_kwh")))
    };
    let since_ms = Some(START_MS - 6 * DAY);
    let days = ["2024-09-30|2.4", "2024-10-01|16.8", "2024-10-02|8.4"];
    assert_eq!(energy("day", None, since_ms).await.unwrap(), days);
    assert_eq!(energy("day", Some("2024-10"), None).await.unwrap(), days[1..]);
    let months = ["n|2024-09|2.4", "n|2024-10|25.2"];
    assert_eq!(energy("node month", None, since_ms).await.unwrap(), months);
    assert_eq!(energy("node", Some("2024-09"), None).await.unwrap(), ["n|2.4"]);
    for (month, since_ms, reason) in
        [("2999-01", None, "2999-01 has not begun"), ("2024-10", since_ms, "leave out `since`")]
    {
        let error = energy("day", Some(month), since_ms).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

async fn a_reports_days_are_sorted_and_limited_together(mut world: World) {
    for (day, watts) in [(0, 200), (1, 700), (2, 100), (3, 400)] {
        world.run(day * DAY + HOUR..day * DAY + 2 * HOUR, watts).await;
    }
    let energy = async |columns: &[&str], sort: &[&str], limit| {
        let request = MakeReportRequest {
            kind: ReportKind::Energy.into(),
            group_by: vec!["day".to_owned()],
            since_ms: Some(START_MS),
            until_ms: Some(START_MS + 4 * DAY),
            columns: columns.iter().map(|&name| name.to_owned()).collect(),
            sort: sort.iter().map(|&name| name.to_owned()).collect(),
            limit,
            ..MakeReportRequest::default()
        };
        let mut parts = world.service.make_report(&Caller::default(), request).await?;
        let (mut table, mut days) = (Table::default(), Vec::new());
        while let Some(part) = parts.try_next().await? {
            table.append(part.table.unwrap());
            days.resize(table.rows.len(), (part.since_ms.unwrap() - START_MS) / DAY);
        }
        let names = Vec::from_iter(table.columns.iter().map(|column| &*column.name)).join(" ");
        Ok::<_, RequestError>((lines(&table, &names), days))
    };
    let highest = energy(&["Mean_Power", "day", "day"], &["-energy_kwh"], Some(2)).await.unwrap();
    assert_eq!(highest.0, ["700|2024-10-05", "400|2024-10-07"]);
    assert_eq!(highest.1, [1, 3]);
    assert_eq!(energy(&[], &["mean_power"], None).await.unwrap().1, [2, 0, 3, 1]);
    assert_eq!(energy(&["until"], &[], Some(3)).await.unwrap().1, [0, 1, 2]);
    let error = energy(&[], &["watts"], None).await.unwrap_err().to_string();
    assert!(error.contains("no column 'watts'; it has day, count, energy_kwh"), "{error}");
}

/// The A100 logs Xid 48, gets a new driver, and is replaced by an H100 that logs Xid 31.
async fn replace_a_faulty_card(world: &mut World) {
    world.agent.log_xid(1, 48, START_MS + 2 * MINUTE);
    world.run(2 * MINUTE..3 * MINUTE, 100).await;
    world.agent.gpus[0].driver_version = Some("570.1".into());
    world.run(4 * MINUTE..5 * MINUTE, 100).await;
    world.agent.gpus[0] = gpu(1, "new");
    world.agent.node.labels.insert("rack".into(), "r2".into());
    world.run(6 * MINUTE..7 * MINUTE, 700).await;
    world.agent.log_xid(1, 31, START_MS + 8 * MINUTE);
    world.run(8 * MINUTE..9 * MINUTE, 700).await;
}

async fn a_filter_on_events_reads_what_was_true_at_the_event(mut world: World) {
    use EventKind::{Changed, Fault, GpuReplaced};
    // The kernel's log can tell of a time before the node joined.
    world.agent.log_xid(1, 13, START_MS - HOUR);
    world.run(0..MINUTE, 100).await;
    replace_a_faulty_card(&mut world).await;
    assert_eq!(world.events("model ~ a100", &[Fault]).await, ["Xid 13", "Xid 48"]);
    assert_eq!(world.events("model ~ h100", &[Fault]).await, ["Xid 31"]);
    let after_joining =
        |events: Vec<String>| Vec::from_iter(events.into_iter().filter(|it| it != "Xid 13"));
    assert_eq!(after_joining(world.events("label.rack = r2", &[Fault]).await), ["Xid 31"]);
    assert_eq!(after_joining(world.events("driver > 560", &[Fault]).await), [""; 0]);
    for filter in ["model ~ a100", "model ~ h100"] {
        assert_eq!(world.events(filter, &[GpuReplaced]).await.len(), 1, "{filter}");
    }
    for filter in ["driver < 560", "driver > 560"] {
        assert_eq!(world.events(filter, &[Changed]).await, ["driver: 550.90 -> 570.1"]);
    }
}

async fn a_followed_filter_does_too(mut world: World) {
    world.run(0..MINUTE, 100).await;
    let mut parts = world.listen("model ~ a100", &[EventKind::Fault], true).await.unwrap();
    replace_a_faulty_card(&mut world).await;
    let (revision, mut summaries) = (world.service.writer.fleet().ledger.revision, Vec::new());
    while let Some(part) = parts.try_next().await.unwrap() {
        summaries.extend(part.events.into_iter().map(|event| event.summary));
        if part.revision == revision {
            break;
        }
    }
    assert_eq!(summaries, ["Xid 48"]);
}

async fn a_renamed_nodes_past_is_under_its_present_name(mut world: World) {
    world.agent.log_xid(1, 48, START_MS);
    world.run(0..30 * MINUTE, 100).await;
    let request =
        RenameRequest { old_name: "n".into(), new_name: "m".into(), ..Default::default() };
    world.service.rename(&Caller::default(), request).await.unwrap();
    assert_eq!(world.energy("node = m", "node", 0..DAY).await, ["m|0.05|0.5"]);
    assert_eq!(world.events("node = m", &[EventKind::Fault]).await, ["Xid 48"]);
    assert_eq!(world.samples("node = m", None, 0..DAY).await.unwrap().rows.len(), 31);
}

async fn a_filter_on_samples_reads_what_was_true_at_each_sample(mut world: World) {
    world.run(0..MINUTE, 100).await;
    replace_a_faulty_card(&mut world).await;
    for (filter, step_ms, expected) in [
        ("model ~ a100", None, vec!["GPU-old|100"; 6]),
        ("driver > 560", None, vec!["GPU-old|100"; 2]),
        ("label.rack = r2", None, vec!["GPU-new|700"; 4]),
        ("label.rack = r2", Some(DAY), vec!["GPU-new|700"]),
        ("driver < 560", Some(10 * MINUTE), vec!["GPU-old|100", "GPU-new|700"]),
    ] {
        let samples = world.samples(filter, step_ms, 0..DAY).await.unwrap();
        assert_eq!(lines(&samples, "uuid power"), expected, "{filter}");
    }
}

async fn steps_hold_only_the_samples_of_the_period(mut world: World) {
    let kolkata = DAY - 330 * MINUTE;
    world.run(-5 * DAY..kolkata - MINUTE, 100).await;
    world.run(kolkata..3 * DAY, 700).await;
    let power = async |step_ms, period| {
        lines(&world.samples("", Some(step_ms), period).await.unwrap(), "power")
    };
    assert_eq!(power(DAY, kolkata - DAY..kolkata).await, ["100"; 2]);
    assert_eq!(power(DAY, kolkata..kolkata + 2 * DAY).await, ["700"; 3]);
    assert_eq!(power(HOUR, kolkata - 5 * DAY..kolkata).await, ["100"; 121]);
    assert_eq!(power(HOUR, kolkata - MINUTE..kolkata + MINUTE).await, ["400"]);
    assert_eq!(power(7 * MINUTE, kolkata..kolkata + 7 * HOUR).await, ["700"; 61]);

    // The hour in which the two periods meet is now in the first alone.
    world.expire(20 * DAY).await;
    assert_eq!(power(HOUR, kolkata - HOUR..kolkata).await, ["400"]);
    assert_eq!(power(HOUR, kolkata..kolkata + HOUR).await, ["700"]);
}

async fn utilisation_goes_by_sm_active_where_that_is_known(mut world: World) {
    world.run(0..HOUR, 1000).await;
    world.agent.readings[Metric::SmActive] = Some(9);
    world.run(HOUR..3 * HOUR, 1000).await;
    for (period, expected) in [
        (0..HOUR - MINUTE, "100||0.98|0.98"),
        (0..4 * HOUR, "100|0.9|3|1.02"),
        (90 * MINUTE..150 * MINUTE, "100|0.9|1|0.01"),
    ] {
        let table = world.report(ReportKind::Utilization, "", "model", period).await.unwrap();
        assert_eq!(lines(&table, "util sm_active gpu_hours busy_hours"), [expected]);
    }
}

async fn mig_devices_and_ports_have_samples_of_their_own(mut world: World) {
    split(&mut world.agent.gpus[0], &[2, 1]);
    world.agent.node.ports = vec![port(0)];
    world.agent.set(&format!("{}/2", address(1)), Metric::SmActive, 505);
    world.agent.set("mlx5_0/1", Metric::Flaps, 7);
    world.run(0..0, 100).await;
    let expected = [
        (SampledDevices::Unspecified, "power sm_active", vec!["100|"]),
        (SampledDevices::Mig, "uuid gpu_instance sm_active", vec!["GPU-old|2|50.5"]),
        (SampledDevices::Ports, "device port flaps", vec!["mlx5_0|1|7"]),
    ];
    // From the open block, and then from a sealed one and the rollups.
    for step_ms in [None, Some(MINUTE), Some(HOUR)].repeat(2) {
        for (devices, columns, rows) in &expected {
            let request =
                ListSamplesRequest { step_ms, devices: (*devices).into(), ..Default::default() };
            let mut found = lines(&world.list(request).await.unwrap(), columns);
            found.retain(|line| line != "GPU-old|1|");
            assert_eq!(&found, rows, "{step_ms:?}");
        }
        if step_ms == Some(HOUR) {
            world.expire(HOUR).await;
        }
    }
}
