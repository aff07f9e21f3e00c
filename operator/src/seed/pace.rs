//! A cap on the rate of requests, however fast the seed answers.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// 400 requests a second, after a burst of 40.
const GAP: Duration = Duration::from_micros(2500);
const BURST: Duration = Duration::from_millis(100);

/// When the requests so far would have been over, had each taken one gap.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

impl Pace {
    pub async fn wait(&self) {
        let now = Instant::now();
        let booked = {
            let mut booked = self.0.lock();
            let end = booked.unwrap_or(now).max(now) + GAP;
            *booked.insert(end)
        };
        if booked > now + BURST {
            sleep_until(booked - BURST).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_few_go_at_once_and_rest_saves_up_no_larger_burst() {
        let pace = Pace::default();
        for _ in 0..2 {
            let (start, mut times) = (Instant::now(), Vec::new());
            for _ in 0..1000 {
                pace.wait().await;
                times.push(start.elapsed().as_millis());
            }
            let until = |millis| times.iter().filter(|time| **time <= millis).count();
            assert_eq!((until(0), until(1000)), (40, 440));
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
    }
}
