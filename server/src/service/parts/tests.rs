use std::sync::atomic::AtomicUsize;

use futures_util::{TryStreamExt, future::join_all};
use tokio::sync::oneshot;

use super::{backlog::Budgets, *};

const KIB: usize = 1 << 10;

fn reads(spilled: usize) -> Reads {
    let budgets = Budgets { decoded: 30 * KIB, packed: 10 * KIB, spilled, retained: 100 };
    Reads { backlogs: Backlogs::new(budgets).into(), ..Reads::default() }
}

/// Parts of 1 KiB that do not compress.
fn noise(seed: u64, count: usize) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (0..KIB).map(|_| rng.u8(..)).collect()).collect()
}

/// Returns once the producer has ended, with nothing read.
async fn unread(reads: &Reads, parts: Vec<Vec<u8>>) -> Parts<Vec<u8>> {
    let (alive, ended) = oneshot::channel::<()>();
    let answer = reads.start(CancellationToken::new(), |sink| async move {
        let (_alive, _turn) = (alive, sink.turn(Lane::Lists).await);
        parts.into_iter().try_for_each(|part| sink.push(part))
    });
    ended.await.unwrap_err();
    answer
}

async fn read(answer: Parts<Vec<u8>>) -> Result<Vec<Vec<u8>>, RequestError> {
    answer.try_collect().await
}

#[tokio::test]
async fn stalled_readers_hold_no_turn_and_later_get_every_part() {
    let (reads, mut stalled) = (reads(20_000 * KIB), Vec::new());
    for seed in 0..48 {
        stalled.push(unread(&reads, noise(seed, 100)).await);
    }
    for (seed, answer) in (0..).zip(stalled) {
        assert!(read(answer).await.unwrap() == noise(seed, 100), "answer {seed}");
    }
}

#[tokio::test]
async fn past_the_budgets_those_longest_behind_are_cut_off_and_told_why() {
    // The second case is that of a server without a folder for temporary files.
    for (spilled, count, kept) in [(1400 * KIB, 100, 3), (0, 8, 1)] {
        let (reads, mut stalled) = (reads(spilled), Vec::new());
        for seed in 0..20 {
            stalled.push(unread(&reads, noise(seed, count)).await);
        }
        for (seed, answer) in (0..).zip(stalled) {
            match read(answer).await {
                Ok(parts) => assert!(seed >= 20 - kept && parts == noise(seed, count), "{seed}"),
                Err(error) => {
                    assert!(seed < 20 - kept && error.to_string().contains("read too slowly"))
                }
            }
        }
    }
}

#[tokio::test]
async fn a_reader_that_leaves_frees_its_room() {
    let reads = reads(1000 * KIB);
    let patient = unread(&reads, noise(0, 100)).await;
    for seed in 1..20 {
        drop(unread(&reads, noise(seed, 100)).await);
    }
    assert!(read(patient).await.unwrap() == noise(0, 100));
}

#[tokio::test]
async fn a_lane_runs_one_turn_at_a_time_off_the_runtime() {
    let (reads, running) = (Reads::default(), Arc::<AtomicUsize>::default());
    let runtime_thread = std::thread::current().id();
    let call = async |_| {
        let running = Arc::clone(&running);
        let answer = reads.stream(CancellationToken::new(), |sink| async move {
            for _ in 0..3 {
                let _turn = sink.turn(Lane::Past).await;
                let alone = running.fetch_add(1, Relaxed) == 0;
                tokio::task::yield_now().await;
                running.fetch_sub(1, Relaxed);
                sink.push(alone && std::thread::current().id() != runtime_thread)?;
            }
            Ok(())
        });
        answer.await.unwrap().try_collect::<Vec<_>>().await.unwrap()
    };
    assert_eq!(join_all((0..50).map(call)).await, [[true; 3]; 50]);
}

#[tokio::test]
async fn a_full_lane_delays_no_other_and_a_queued_call_that_leaves_does_no_work() {
    let (reads, worked) = (Reads::default(), Arc::<AtomicBool>::default());
    let taken = reads.lanes.enter(Lane::Past).await;
    let (flag, (alive, ended)) = (Arc::clone(&worked), oneshot::channel::<()>());
    let queued = reads.start(CancellationToken::new(), |sink: Sink<bool>| async move {
        let (_alive, _turn) = (alive, sink.turn(Lane::Past).await);
        flag.store(true, Relaxed);
        Ok(())
    });
    assert_eq!(reads.compute(Lane::Targets, || 7).await.unwrap(), 7);
    drop(queued);
    ended.await.unwrap_err();
    drop(taken);
    assert!(!worked.load(Relaxed));
}

#[tokio::test]
async fn an_endless_answer_goes_no_further_than_its_reader() {
    let (reads, made) = (Reads::default(), Arc::<AtomicUsize>::default());
    let counter = Arc::clone(&made);
    let mut answer = reads.start(CancellationToken::new(), |sink| async move {
        loop {
            let _turn = sink.turn(Lane::Pages).await;
            sink.push(counter.fetch_add(1, Relaxed) as u64)?;
        }
    });
    for number in 0..100 {
        assert_eq!(answer.next().await.unwrap().unwrap(), number);
        assert!(made.load(Relaxed) <= number as usize + 2);
    }
}

#[tokio::test]
async fn what_producers_retain_is_taken_from_the_one_longest_behind() {
    let reads = reads(0);
    let begin = async || {
        let answer = reads.stream(CancellationToken::new(), |sink| async move {
            sink.retain(60)?;
            [1u64, 2].into_iter().try_for_each(|part| sink.push(part))?;
            sink.drained().await;
            Ok(())
        });
        answer.await.unwrap()
    };
    let (first, second) = (begin().await, begin().await);
    assert!(matches!(
        first.try_collect::<Vec<_>>().await.unwrap_err(),
        RequestError::Unavailable(_)
    ));
    assert_eq!(second.try_collect::<Vec<_>>().await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn an_error_is_the_calls_own_before_the_first_part_and_follows_the_parts_after_it() {
    let reads = Reads::default();
    let fail_after = |count| {
        reads.stream(CancellationToken::new(), move |sink| async move {
            (0..count).try_for_each(|number: u64| sink.push(number))?;
            Err(RequestError::NotFound("no such node".to_owned()))
        })
    };
    assert!(matches!(fail_after(0).await.err().unwrap(), RequestError::NotFound(_)));
    let parts = fail_after(2).await.unwrap();
    assert_eq!(
        parts.collect::<Vec<_>>().await,
        [Ok(0), Ok(1), Err(RequestError::NotFound("no such node".to_owned()))]
    );
}
