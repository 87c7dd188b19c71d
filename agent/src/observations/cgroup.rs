//! Finds a process's Slurm job and Kubernetes pod in its cgroup paths.

/// The components of each cgroup path, starting at the first one that contains `manager`.
fn parts_below<'a>(cgroup: &'a str, manager: &'a str) -> impl Iterator<Item = &'a str> {
    cgroup
        .lines()
        .flat_map(move |line| line.split('/').skip_while(move |part| !part.contains(manager)))
}

/// Finds the job's id, or else its SLUID.
pub(crate) fn slurm_job(cgroup: &str) -> Option<&str> {
    let is_id = |id: &&str| id.bytes().all(|digit| digit.is_ascii_digit());
    parts_below(cgroup, "slurm")
        .find_map(|part| part.strip_prefix("job_").filter(is_id))
        .or_else(|| sluid(cgroup))
}

/// From version 26.05 Slurm names a job's cgroup by its SLUID: `s` and 13 digits of Crockford's
/// base 32.
pub(crate) fn sluid(cgroup: &str) -> Option<&str> {
    let is_digit = |c: char| c.is_ascii_digit() || c.is_ascii_uppercase() && !"ILOU".contains(c);
    parts_below(cgroup, "slurm").find(|part| {
        part.strip_prefix('s')
            .is_some_and(|digits| digits.len() == 13 && digits.chars().all(is_digit))
    })
}

/// Finds the Kubernetes pod's UID. systemd's cgroup driver writes it with underscores.
pub(crate) fn pod(cgroup: &str) -> Option<String> {
    parts_below(cgroup, "kubepods").find_map(|part| {
        let uid = part.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
        let is_uid =
            matches!(uid.len(), 32 | 36) && uid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        is_uid.then_some(uid)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn only_a_sluid_below_slurm_is_a_job(id in "s[0-9A-HJKMNP-TV-Z]{13}", other in "[a-z_.]{0,14}") {
            let path = |scope, name| format!("0::/system.slice/{scope}.scope/{name}/step_0");
            let [job, no_job, elsewhere] = [path("slurmstepd", &id), path("slurmstepd", &other), path("docker", &id)];
            prop_assert_eq!(slurm_job(&job), Some(&*id));
            prop_assert_eq!((sluid(&no_job), slurm_job(&elsewhere)), (None, None));
        }
    }

    #[test]
    fn slurm_jobs_are_found_under_both_cgroup_versions() {
        assert_eq!(slurm_job("3:cpu:/\n2:devices:/slurm/uid_1000/job_4711/step_0"), Some("4711"));
        assert_eq!(
            slurm_job("0::/system.slice/slurmstepd.scope/job_42/step_batch/user/task_0"),
            Some("42")
        );
        assert_eq!(slurm_job("0::/user.slice/job_42"), None);
    }

    #[test]
    fn pods_are_found_under_both_cgroup_drivers() {
        let uid = "0a1b2c3d-1111-2222-3333-444455556666";
        let systemd = format!(
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-ab.scope",
            uid.replace('-', "_")
        );
        assert_eq!(pod(&systemd).as_deref(), Some(uid));
        assert_eq!(
            pod(&format!("1:memory:/kubepods/besteffort/pod{uid}/abc")).as_deref(),
            Some(uid)
        );
        assert_eq!(pod("0::/machine.slice/libpod-abc.scope"), None);
    }
}
