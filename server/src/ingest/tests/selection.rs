//! What targets name.

use gpuinv_proto::v1::Subject;

use crate::{error::RequestError, query::Selected, testing::*};

fn choose(typed: &[&str]) -> Result<Vec<String>, RequestError> {
    let mut fixture = Fixture::new();
    fixture.hear(&mut Agent::new("gpu10", [gpu(1, "c")]));
    fixture.hear(&mut Agent::new("gpu9", [gpu(1, "a"), gpu(0x3b, "b, 2")]));

    let chosen =
        Selected::resolve(&fixture.fleet, &targets(typed).unwrap(), Subject::Gpus, fixture.now_ms)?;
    Ok(chosen
        .gpus(&fixture.fleet, fixture.now_ms)
        .map(|(_, slot)| slot.facts.uuid()[4..5].to_owned())
        .collect())
}

#[test]
fn each_kind_of_target_finds_its_gpus_once_and_in_order() {
    for (targets, cards) in [
        (&[][..], "abc"),
        (&["gpu[1-64]"], "abc"),
        (&["gpu10", "gpu9/1", "GPU-a"], "ac"),
        (&["gpu9/00000000:3B:00.0"], "b"),
        (&["gpu[9-10]/1"], "ac"),
        (&["gpu-C"], "c"),
        (&["S-b, 2"], "b"),
    ] {
        assert_eq!(choose(targets).unwrap().concat(), cards, "{targets:?}");
    }
}

#[test]
fn a_target_that_names_nothing_says_what_would() {
    let not_found = |reason: &str| Err(RequestError::NotFound(reason.to_owned()));
    assert_eq!(
        choose(&["gpu09"]),
        not_found("'gpu09' is no known node, UUID or serial number; did you mean 'gpu9'?")
    );
    assert_eq!(
        choose(&["gpu9/7"]),
        not_found("gpu9 has no GPU 7; `gpuinv gpus gpu9` lists its GPUs")
    );
    assert!(matches!(choose(&["gpu[9-"]), Err(RequestError::Invalid(_))));
}

#[test]
fn too_many_samples_are_refused_but_time_before_a_card_was_known_does_not_count() {
    let mut fixture = Fixture::new();
    fixture
        .hear(&mut Agent::new("n", Vec::from_iter((0..100).map(|bus| gpu(bus, &bus.to_string())))));
    let chosen =
        Selected::resolve(&fixture.fleet, &targets(&["n"]).unwrap(), Subject::Gpus, fixture.now_ms)
            .unwrap();
    let after = |hours| {
        chosen.check_gpu_hours(
            &fixture.fleet,
            &(0..i64::MAX),
            fixture.now_ms + hours * gpuinv_model::time::HOUR,
        )
    };
    assert_eq!(after(5000), Ok(()));
    assert!(
        matches!(after(5001), Err(RequestError::Invalid(reason)) if reason.contains("500100 GPU-hours"))
    );
}

#[test]
fn an_index_that_a_missing_gpu_has_moved_is_refused() {
    let mut fixture = Fixture::new();
    let mut agent = Agent::new("n", [gpu(0, "a"), gpu(1, "b"), gpu(2, "c")]);
    fixture.hear(&mut agent);
    let resolve = |fixture: &Fixture, target| {
        let selection = targets(&[target]).unwrap();
        Selected::resolve(&fixture.fleet, &selection, Subject::Gpus, fixture.now_ms).map(drop)
    };
    agent.gpus.remove(1);
    fixture.hear(&mut agent);
    assert!(resolve(&fixture, "n/2").is_ok());
    agent.gpus[1].index = Some(1);
    fixture.hear(&mut agent);
    assert!(resolve(&fixture, "n/0").is_ok());
    let error = resolve(&fixture, "n/1").unwrap_err().to_string();
    assert!(error.ends_with("write n/0000:01:00.0 or n/0000:02:00.0"), "{error}");
}
