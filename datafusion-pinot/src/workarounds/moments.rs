//! Sums and spreads of pairs of numbers in a queue, with no subtraction of the pairs that leave.

/// Of one pair or more. The squares and the products are those of the distances from the means.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moments {
    count: f64,
    sum_x: f64,
    /// Kept beside the sum, so that equal values have no spread at all.
    mean_x: f64,
    mean_y: f64,
    squares_x: f64,
    squares_y: f64,
    products: f64,
}

impl Moments {
    fn of(x: f64, y: f64) -> Self {
        // An infinity is at no known distance from itself.
        let (squares_x, squares_y) = ((x * 0.0).abs(), (y * 0.0).abs());
        Self { count: 1.0, sum_x: x, mean_x: x, mean_y: y, squares_x, squares_y, products: squares_x + squares_y }
    }

    /// Chan's formulas for two sets together.
    fn and(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        let count = self.count + other.count;
        let step_x = other.mean_x - self.mean_x;
        let step_y = other.mean_y - self.mean_y;
        let weight = self.count * other.count / count;
        Self {
            count,
            sum_x: self.sum_x + other.sum_x,
            mean_x: self.mean_x + step_x * other.count / count,
            mean_y: self.mean_y + step_y * other.count / count,
            squares_x: self.squares_x + other.squares_x + step_x * step_x * weight,
            squares_y: self.squares_y + other.squares_y + step_y * step_y * weight,
            products: self.products + other.products + step_x * step_y * weight,
        }
    }

    pub(super) fn sum(&self) -> f64 {
        self.sum_x
    }

    pub(super) fn mean(&self) -> f64 {
        self.sum_x / self.count
    }

    /// `lost` is 1 for a sample, and 0 for a population.
    fn averaged(&self, total: f64, lost: u8) -> Option<f64> {
        let freedom = self.count - f64::from(lost);
        (freedom > 0.0).then(|| total / freedom)
    }

    pub(super) fn variance(&self, lost: u8) -> Option<f64> {
        self.averaged(self.squares_x, lost)
    }

    pub(super) fn covariance(&self, lost: u8) -> Option<f64> {
        self.averaged(self.products, lost)
    }

    pub(super) fn correlation(&self) -> Option<f64> {
        let spread = self.squares_x.sqrt() * self.squares_y.sqrt();
        (spread != 0.0).then(|| self.products / spread)
    }
}

/// A queue of two stacks, so that each pair is added to a total only twice.
#[derive(Debug, Default)]
pub(super) struct SlidingMoments {
    /// For each older pair, the moments of it and the later ones of this stack. The oldest is last.
    older: Vec<Moments>,
    newer: Vec<(f64, f64)>,
    of_newer: Option<Moments>,
}

impl SlidingMoments {
    pub(super) fn push(&mut self, x: f64, y: f64) {
        self.newer.push((x, y));
        self.of_newer = Some(Moments::of(x, y).and(self.of_newer));
    }

    /// Takes the oldest pair out.
    pub(super) fn pop(&mut self) {
        if self.older.is_empty() {
            for (x, y) in self.newer.drain(..).rev() {
                self.older.push(Moments::of(x, y).and(self.older.last().copied()));
            }
            self.of_newer = None;
        }
        self.older.pop();
    }

    /// `None` if it is empty.
    pub(super) fn moments(&self) -> Option<Moments> {
        self.older.last().map(|older| older.and(self.of_newer)).or(self.of_newer)
    }

    pub(super) fn size(&self) -> usize {
        self.older.capacity() * size_of::<Moments>() + self.newer.capacity() * size_of::<(f64, f64)>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_queue_has_the_moments_of_its_own_pairs() {
        let mut random = StdRng::seed_from_u64(1);
        let mut queue = SlidingMoments::default();
        let mut pairs = VecDeque::new();
        for _ in 0..2000 {
            if random.random_bool(0.5) {
                let (x, y) = (f64::from(random.random_range(-9..9)), f64::from(random.random_range(0..99)));
                queue.push(x, y);
                pairs.push_back((x, y));
            } else if pairs.pop_front().is_some() {
                queue.pop();
            }
            assert_eq!(queue.moments().is_none(), pairs.is_empty());
            let Some(moments) = queue.moments() else { continue };
            let mean = |of: fn(f64, f64) -> f64| pairs.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / pairs.len() as f64;
            assert_eq!(moments.mean(), mean(|x, _| x));
            let covariance = mean(|x, y| x * y) - mean(|x, _| x) * mean(|_, y| y);
            assert!((moments.covariance(0).unwrap() - covariance).abs() < 1e-9);
            assert!((moments.variance(0).unwrap() - (mean(|x, _| x * x) - mean(|x, _| x).powi(2))).abs() < 1e-9);
        }
    }
}
