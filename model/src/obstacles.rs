//! The set of reasons why a GPU is not available.

use gpuinv_proto::v1::Obstacle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Obstacles(u32);

impl Obstacles {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, obstacle: Obstacle) -> bool {
        self.0 >> obstacle as u32 & 1 == 1
    }

    pub fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Obstacle> {
        (self.0.trailing_zeros()..u32::BITS - self.0.leading_zeros())
            .filter(move |bit| self.0 >> bit & 1 == 1)
            .filter_map(|bit| Obstacle::try_from(bit as i32).ok())
    }
}

impl FromIterator<Obstacle> for Obstacles {
    fn from_iter<I: IntoIterator<Item = Obstacle>>(obstacles: I) -> Self {
        Self(obstacles.into_iter().fold(0, |bits, obstacle| bits | 1 << obstacle as u32))
    }
}
