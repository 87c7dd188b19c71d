use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::{Health, MemoryRepair};

use super::*;
use crate::testing::{Agent, Fixture, gpu, port, split};

fn page(fixture: &Fixture, options: &MetricsOptions) -> String {
    let parts = parts(Arc::new(fixture.fleet.clone()), Vec::new(), options, fixture.now_ms);
    parts.into_iter().map(|part| part()).collect()
}

/// The value of each series of a metric.
fn values(fixture: &Fixture, name: &str) -> Vec<f64> {
    let options = MetricsOptions { dcgm_metrics: dcgm::Set::All, ..MetricsOptions::default() };
    let page = page(fixture, &options);
    let lines = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

fn heard() -> (Fixture, Agent) {
    let (mut fixture, mut agent) =
        (Fixture::new(), Agent::new("n1", [gpu(0x3b, "a"), gpu(0x5e, "b")]));
    for gpu in &mut agent.gpus {
        gpu.memory_repair = Some(MemoryRepair { remap_failed: Some(false), ..Default::default() });
    }
    agent.readings[Metric::Power] = Some(72_174);
    agent.readings[Metric::Energy] = Some(1_234_567);
    agent.readings[Metric::MemoryUsed] = Some(1 << 30);
    fixture.hear(&mut agent);
    (fixture, agent)
}

#[test]
fn values_are_in_dcgms_units_and_unknown_ones_are_left_out() {
    let (fixture, _) = heard();
    assert_eq!(values(&fixture, "DCGM_FI_DEV_POWER_USAGE"), [72.174; 2]);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"), [1_234_567.0; 2]);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_FB_USED"), [1024.0; 2]);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_FB_FREE"), [79.0 * 1024.0; 2]);
    assert!(values(&fixture, "DCGM_FI_DEV_GPU_UTIL").is_empty());
}

#[test]
fn a_stale_node_keeps_its_standing_and_has_no_values() {
    let (mut fixture, _) = heard();
    fixture.wait(5 * MINUTE);
    assert!(!page(&fixture, &MetricsOptions::default()).contains("\nDCGM"));
    assert_eq!(values(&fixture, "gpuinv_node_stale"), [1.0]);
    assert_eq!(values(&fixture, "gpuinv_node_info"), [1.0]);
    assert_eq!(values(&fixture, "gpuinv_card_info"), [1.0; 2]);
    assert_eq!(values(&fixture, "gpuinv_gpu_available"), [0.0; 2]);
}

#[test]
fn a_gpu_that_fell_off_the_bus_keeps_only_its_xid_until_a_reboot() {
    let (mut fixture, mut agent) = heard();
    agent.log_xid(0x5e, 79, fixture.now_ms);
    fixture.hear(&mut agent);
    agent.gpus.pop();
    fixture.hear(&mut agent);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_XID_ERRORS"), [0.0, 79.0]);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_GPU_TEMP"), [40.0]);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_ROW_REMAP_FAILURE"), [0.0]);
    assert_eq!(values(&fixture, "gpuinv_node_gpus"), [2.0]);

    agent.node.boot_id = Some("another".into());
    fixture.hear(&mut agent);
    assert_eq!(values(&fixture, "DCGM_FI_DEV_XID_ERRORS"), [0.0]);
}

#[test]
fn the_flags_choose_the_metrics_and_the_host_label() {
    let (fixture, _) = heard();
    let with = |dcgm_metrics, dcgm_host_label| {
        page(&fixture, &MetricsOptions { dcgm_metrics, dcgm_host_label })
    };
    let usual = with(dcgm::Set::Default, dcgm::HostLabel::Lower);
    assert!(usual.contains(
        "DCGM_FI_DEV_GPU_TEMP{gpu=\"59\",UUID=\"GPU-a\",pci_bus_id=\"00000000:3B:00.0\",\
         device=\"nvidia59\",modelName=\"H100\",hostname=\"n1\",DCGM_FI_DRIVER_VERSION=\"550.90\"} 40\n"
    ));
    assert!(!usual.contains("FB_TOTAL"));
    assert!(!with(dcgm::Set::None, dcgm::HostLabel::Lower).contains("DCGM"));
}

#[test]
fn the_servers_own_finding_has_no_node() {
    let (rule, severity) = ("server_unwritable".to_owned(), Health::Critical.into());
    let own = Finding { rule, severity, summary: "cannot write".into(), ..Finding::default() };
    let page = standing::page(&Fleet::default(), &[own], 0);
    let labels = r#"rule="server_unwritable",severity="critical",summary="cannot write""#;
    assert!(page.contains(&format!("\ngpuinv_finding{{{labels}}} 1\n")), "{page}");
    assert!(page.contains("\ngpuinv_findings{severity=\"critical\"} 1\n"), "{page}");
}

#[test]
fn text_cannot_leave_its_label() {
    let mut page = exposition::Page::default();
    let labels = exposition::Labels::new([("model", "a\\\"} 1\nup\u{1b}")]);
    page.family("m", exposition::Kind::Gauge, "help", [(&labels, 1.0)]);
    assert_eq!(page.0.lines().last(), Some("m{model=\"a\\\\\\\"} 1\\nup\u{fffd}\"} 1"));
}

#[test]
fn activity_is_a_ratio_and_each_mig_instance_stands_for_its_share_of_the_gpu() {
    let (mut fixture, mut agent) = heard();
    agent.readings[Metric::SmActive] = Some(9);
    agent.readings[Metric::PcieTx] = Some(2);
    agent.gpus[1].reserved_memory_bytes = Some(480 << 20);
    split(&mut agent.gpus[0], &[1, 2]);
    for (instance, gibibytes) in [("0000:3b:00.0/1", 0), ("0000:3b:00.0/2", 1)] {
        agent.set(instance, Metric::SmActive, 550 * gibibytes);
        agent.set(instance, Metric::MemoryUsed, gibibytes << 30);
    }
    fixture.hear(&mut agent);
    assert_eq!(values(&fixture, "DCGM_FI_PROF_SM_ACTIVE"), [0.0, 0.55, 0.009]);
    assert_eq!(values(&fixture, "DCGM_FI_PROF_PCIE_TX_BYTES"), [2_097_152.0; 2]);
    assert_eq!(
        values(&fixture, "DCGM_FI_DEV_FB_FREE"),
        [40_960.0, 39_936.0, 79.0 * 1024.0 - 480.0]
    );
    assert!(
        page(&fixture, &MetricsOptions::default())
            .contains(r#",GPU_I_PROFILE="3g.40gb",GPU_I_ID="2"} 0.55"#)
    );
}

#[test]
fn error_counters_and_ports_have_names_of_their_own() {
    let (mut fixture, mut agent) = heard();
    agent.node.ports = vec![port(3)];
    agent.set("mlx5_3/1", Metric::Flaps, 2);
    agent.set("0000:5e:00.0", Metric::AerFatal, 1);
    fixture.hear(&mut agent);
    let page = page(&fixture, &MetricsOptions::default());
    for line in [
        r#"gpuinv_gpu_aer_fatal_total{node="n1",pci="0000:5e:00.0"} 1"#,
        r#"gpuinv_port_active{node="n1",pci="0000:67:00.0",device="mlx5_3",port="1"} 1"#,
        r#"gpuinv_port_rate_bits_per_second{node="n1",pci="0000:67:00.0",device="mlx5_3",port="1"} 400000000000"#,
        r#"gpuinv_port_flaps_total{node="n1",pci="0000:67:00.0",device="mlx5_3",port="1"} 2"#,
    ] {
        assert!(page.lines().any(|other| other == line), "{line}");
    }
}
