use std::time::Duration;

/// Delays that double up to a cap. The jitter keeps clusters that failed together from returning together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub cap: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, cap: u64) -> Self {
        Self { first: Duration::from_secs(first), cap: Duration::from_secs(cap) }
    }

    /// The delay after `earlier_failures` and one more: between three quarters of the step and all of it.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let step = self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.cap);
        step.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap() {
        for (failures, step) in [(0, 1.0), (1, 2.0), (4, 16.0), (5, 20.0), (u32::MAX, 20.0)] {
            let delay = Backoff::seconds(1, 20).delay(failures).as_secs_f64();
            assert!((step * 0.75..=step).contains(&delay), "{failures}: {delay}");
        }
    }
}
