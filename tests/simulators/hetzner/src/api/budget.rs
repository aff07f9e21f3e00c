//! A project's rate-limit bucket, which refills evenly over an hour.

use std::time::Instant;

use jiff::Timestamp;

pub struct Budget {
    limit: f64,
    level: f64,
    measured: Instant,
}

impl Budget {
    pub fn full(limit: u32) -> Self {
        Self { limit: limit.into(), level: limit.into(), measured: Instant::now() }
    }

    fn level(&self) -> f64 {
        (self.level + self.measured.elapsed().as_secs_f64() * self.limit / 3600.0).min(self.limit)
    }

    fn set_level(&mut self, level: f64) {
        (self.level, self.measured) = (level, Instant::now());
    }

    pub fn remaining(&self) -> u32 {
        self.level() as u32
    }

    pub fn set_remaining(&mut self, remaining: u32) {
        self.set_level(remaining.into());
    }

    pub fn spend(&mut self) -> bool {
        let level = self.level();
        if level >= 1.0 {
            self.set_level(level - 1.0);
        }
        level >= 1.0
    }

    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let seconds_until_full = ((1.0 - self.level() / self.limit) * 3600.0).ceil() as i64;
        vec![
            ("RateLimit-Limit", self.limit.to_string()),
            ("RateLimit-Remaining", self.remaining().to_string()),
            ("RateLimit-Reset", (Timestamp::now().as_second() + seconds_until_full).to_string()),
        ]
    }
}
