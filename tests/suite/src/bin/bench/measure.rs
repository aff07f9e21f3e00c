//! Ways to wait and to measure that several scenarios share.

use std::fs;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hetzner_simulator::{Match, Traffic};
use sandbox::Process;
use tokio::time::sleep;

use crate::report::Figure;

/// How long a scenario waits for its next step before it fails.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// Longer than any pause between the calls of one piece of work.
const QUIET: Duration = Duration::from_secs(3);

/// When a condition on a simulator's state first held, to about 2 ms.
pub async fn moment(what: &str, holds: impl Fn() -> bool) -> Instant {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        sleep(Duration::from_millis(1)).await;
    }
    Instant::now()
}

/// Waits until the calls have stopped, and returns how many the log has. Work goes on costing calls after its result
/// shows, and those count too.
pub async fn calls_until_quiet(traffic: &Traffic) -> usize {
    until_quiet(|| traffic.count(Match::any())).await
}

pub async fn until_quiet(count: impl Fn() -> usize) -> usize {
    let started = Instant::now();
    loop {
        let calls = count();
        sleep(QUIET).await;
        if count() == calls {
            return calls;
        }
        assert!(started.elapsed() < PATIENCE, "the calls to the cloud do not stop");
    }
}

/// The CPU that a process uses while `work` runs, as a share of that time.
pub async fn load(process: &Process, work: impl Future) -> Figure {
    let started = Instant::now();
    Figure::load(cpu(process, work).await, started.elapsed())
}

pub async fn cpu(process: &Process, work: impl Future) -> Duration {
    let before = process.cpu_time();
    work.await;
    assert!(process.exit_status().is_none(), "the measured process has exited");
    process.cpu_time() - before
}

pub fn memory(process: &Process) -> Figure {
    Figure::bytes(process.private_memory())
}

/// The result of `work`, and the most private memory that a process was seen to have meanwhile.
pub async fn peak_memory<T>(process: &Process, work: impl Future<Output = T>) -> (T, Figure) {
    let (mut work, mut peak) = (std::pin::pin!(work), 0);
    loop {
        peak = peak.max(process.private_memory());
        tokio::select! {
            result = &mut work => return (result, Figure::bytes(peak.max(process.private_memory()))),
            () = sleep(Duration::from_millis(100)) => {}
        }
    }
}

pub fn sockets(process: &Process) -> Figure {
    let files = fs::read_dir(format!("/proc/{}/fd", process.pid())).expect("list the open files");
    let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
    Figure::count(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(), "sockets")
}

/// Runs `work` for each item, a few at a time, and returns the results in order.
pub async fn each<I: IntoIterator, F: Future>(items: I, work: impl FnMut(I::Item) -> F) -> Vec<F::Output> {
    stream::iter(items).map(work).buffered(8).collect().await
}
