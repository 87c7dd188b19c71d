//! What each class of Xid does to a GPU.

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{FaultKind, Health};

use super::NOTHING;
use crate::{policy::XidClass, testing::Cluster};

fn severity_after(code: u32, fatal: bool, overrides: &[&str]) -> Option<Health> {
    let mut cluster = Cluster::joined(1, 1);
    let parsed = overrides.iter().map(|text| XidClass::parse_override(text).unwrap());
    cluster.policy.xids = parsed.collect();
    cluster.log_xid(0, 0, code);
    cluster.agents[0].faults[0].fatal = fatal;
    cluster.tick();
    assert!(cluster.fixture.drain_events().contains(&"fault".to_owned()), "Xid {code} is history");
    cluster.findings().first().map(|finding| finding.severity())
}

#[test]
fn an_applications_own_fault_never_condemns_a_gpu() {
    for code in [8, 13, 31, 43, 45, 63, 68, 92, 94, 139, 154] {
        assert_eq!(severity_after(code, false, &[]), None, "Xid {code}");
    }
}

#[test]
fn what_needs_a_reset_or_a_reboot_is_critical_and_the_unknown_is_a_warning() {
    for code in [48, 62, 64, 74, 79, 95, 109, 119, 120, 140, 151, 171] {
        assert_eq!(severity_after(code, false, &[]), Some(Health::Critical), "Xid {code}");
    }
    for code in [54, 78, 159, 9999] {
        assert_eq!(severity_after(code, false, &[]), Some(Health::Warning), "Xid {code}");
    }
    assert_eq!(severity_after(145, false, &[]), None);
    assert_eq!(severity_after(145, true, &[]), Some(Health::Critical));
}

#[test]
fn the_last_override_of_a_code_wins() {
    assert_eq!(severity_after(94, false, &["94=Reset"]), Some(Health::Critical));
    assert_eq!(severity_after(109, false, &["109=warning", "109 = ignore"]), None);
    for text in ["94", "94=bad", "x=reset", "-1=reset"] {
        assert!(XidClass::parse_override(text).unwrap_err().contains("94=reset"), "{text}");
    }
}

#[test]
fn a_warning_ends_after_a_day_and_a_critical_one_with_the_boot() {
    let mut cluster = Cluster::joined(1, 2);
    cluster.log_xid(0, 0, 54);
    cluster.log_xid(0, 1, 119);
    assert_eq!(cluster.tick(), ["n0 xid", "n0 xid"]);
    cluster.fixture.now_ms += DAY;
    assert_eq!(cluster.tick(), ["n0 xid"]);
    assert_eq!(cluster.findings()[0].summary, "Xid 119 was logged");
    cluster.agents[0].node.boot_id = Some("second".into());
    assert_eq!(cluster.tick(), NOTHING);
}

#[test]
fn a_log_that_is_read_again_tells_nothing_new() {
    let mut cluster = Cluster::joined(1, 1);
    cluster.log_xid(0, 0, 48);
    cluster.agents[0].faults[0].count = 629;
    let burst = cluster.agents[0].faults.clone();
    cluster.tick();
    cluster.agents[0].faults = burst;
    cluster.tick();
    assert_eq!(cluster.fixture.drain_events(), ["fault", "finding_opened"]);
    assert_eq!(cluster.findings()[0].evidence, "Xid 48, 629 times");
}

#[test]
fn only_a_fatal_fault_of_a_switch_counts_and_against_every_gpu() {
    let mut cluster = Cluster::joined(1, 2);
    for (code, fatal, found) in [(12_028, false, &[][..]), (20_034, true, &["n0 sxid"])] {
        cluster.log_xid(0, 0xc0, code);
        let fault = &mut cluster.agents[0].faults[0];
        (fault.kind, fault.fatal) = (FaultKind::Sxid.into(), fatal);
        assert_eq!(cluster.tick(), found);
    }
    let node = cluster.fixture.fleet.view("n0", cluster.fixture.now_ms).unwrap();
    assert_eq!(
        Vec::from_iter(node.slots().map(|slot| node.gpu_health(slot))),
        [Health::Critical; 2]
    );
    cluster.agents[0].node.boot_id = Some("second".into());
    assert_eq!(cluster.tick(), NOTHING);
}
