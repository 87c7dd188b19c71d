//! Timing calls at the client.

use tokio::time::Instant;

pub(super) fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

pub(super) fn percentile(mut times: Vec<f64>, percent: usize) -> f64 {
    times.sort_by(f64::total_cmp);
    let rank = (times.len() * percent).div_ceil(100);
    times.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The median time of some calls in milliseconds, and the last one's answer.
pub(super) async fn median_ms<T, F: Future<Output = anyhow::Result<T>>>(
    mut call: impl FnMut() -> F,
) -> anyhow::Result<(f64, T)> {
    const CALLS: usize = 9;
    let mut times = Vec::new();
    loop {
        let start = Instant::now();
        let answer = call().await?;
        times.push(ms_since(start));
        if times.len() == CALLS {
            return Ok((percentile(times, 50), answer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_value_at_its_rank() {
        let times = || (1..=200).rev().map(f64::from).collect();
        assert_eq!(
            [50, 99, 100].map(|percent| percentile(times(), percent)),
            [100.0, 198.0, 200.0]
        );
    }
}
