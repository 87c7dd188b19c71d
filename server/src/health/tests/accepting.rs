//! What a resolved finding does not hide.

use gpuinv_model::Metric;
use gpuinv_proto::v1::Resolution;

use super::NOTHING;
use crate::testing::Cluster;

fn resolved(resolution: Resolution, fault: impl Fn(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::joined(1, 1);
    fault(&mut cluster);
    assert_eq!(cluster.settle().len(), 1);
    cluster.resolve("n0", resolution);
    assert_eq!(cluster.settle(), NOTHING);
    cluster
}

#[test]
fn an_accepted_xid_may_return_only_if_it_is_a_warning() {
    for (code, expected) in [(48, &["n0 xid"][..]), (999, &[])] {
        let mut cluster = resolved(Resolution::Accept, |cluster| cluster.log_xid(0, 0, code));
        cluster.log_xid(0, 0, code);
        assert_eq!(cluster.tick(), expected);
    }
}

#[test]
fn an_accepted_warning_counts_again_when_it_turns_critical() {
    let fail = |cluster: &mut Cluster, bits| {
        cluster.agents[0].readings[Metric::FailingSensors] = Some(bits);
    };
    let mut cluster =
        resolved(Resolution::Accept, |cluster| fail(cluster, Metric::Power.sensor_bit()));
    cluster.agents[0].readings[Metric::Temp] = None;
    assert_eq!(cluster.settle(), ["n0 sensors_failing"]);
    assert_eq!(cluster.obstacles(0), ["unhealthy"]);
}

#[test]
fn fatal_errors_count_again_if_there_are_more_or_the_boot_is_another() {
    for metric in [Metric::EccUncorrected, Metric::AerFatal] {
        for resolution in [Resolution::Clear, Resolution::Accept] {
            let count = |cluster: &mut Cluster, count| cluster.agents[0].readings[metric] = count;
            let mut cluster = resolved(resolution, |cluster| count(cluster, Some(1)));
            count(&mut cluster, Some(50));
            assert_eq!(cluster.tick().len(), 1, "{metric:?} {resolution:?}");

            let mut cluster = resolved(resolution, |cluster| count(cluster, Some(1)));
            cluster.reboot(0);
            assert_eq!(cluster.tick().len(), 1, "{metric:?} {resolution:?}");
        }
    }
}
