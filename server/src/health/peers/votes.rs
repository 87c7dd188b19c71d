//! Which value most of a group's nodes have.

/// Minimum number of nodes for a value to count as the majority, or as a second configuration.
pub(super) const MIN_NODES: usize = 5;
/// A version that this share of the nodes has is a rollout in progress, not an outlier.
pub(super) const MIN_ROLLOUT_PERCENT: usize = 2;
/// Hardware that this share of the nodes has is a second configuration, not an outlier.
pub(super) const MIN_CONFIGURATION_PERCENT: usize = 10;

/// How many nodes have each value. A value that `MIN_PERCENT` of them have is no outlier.
pub(in crate::health) struct Votes<T, const MIN_PERCENT: usize = MIN_CONFIGURATION_PERCENT>(
    pub(super) Vec<(T, usize)>,
);

impl<T, const MIN_PERCENT: usize> Default for Votes<T, MIN_PERCENT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq, const MIN_PERCENT: usize> Votes<T, MIN_PERCENT> {
    pub(super) fn add(&mut self, value: Option<T>) {
        let Some(value) = value else { return };
        match self.0.iter_mut().find(|(other, _)| *other == value) {
            Some((_, count)) => *count += 1,
            None => self.0.push((value, 1)),
        }
    }

    fn total(&self) -> usize {
        self.0.iter().map(|(_, count)| count).sum()
    }

    /// The value that over two thirds have, if they are at least `min_count`.
    pub(super) fn majority(&self, min_count: usize) -> Option<T> {
        let (value, count) = self.0.iter().copied().max_by_key(|&(_, count)| count)?;
        (count >= min_count && count * 3 > self.total() * 2).then_some(value)
    }

    /// Whether the value is the majority's, or a second configuration.
    pub(super) fn is_usual(&self, value: T) -> bool {
        let alike = self.0.iter().find(|(other, _)| *other == value).map_or(0, |&(_, count)| count);
        alike >= MIN_NODES && alike * 100 >= self.total() * MIN_PERCENT
    }

    /// The value that over two thirds of the nodes have, if `value` is an outlier compared with it.
    pub(in crate::health) fn majority_if_outlier(&self, value: T) -> Option<T> {
        self.majority(MIN_NODES).filter(|_| !self.is_usual(value))
    }
}
