//! The long fault run. Start it with `hack/faults`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Runs three replicas against all four providers under faults, on real API servers and simulated clouds, all on
/// loopback. The exit code is 1 if a check fails.
#[derive(Parser)]
#[command(name = "hack/faults")]
struct Options {
    /// Decides the schedule of changes and faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Which faults
    #[arg(long, default_value = "all")]
    mix: suite::faults::Mix,
    /// Go on until this many have fired, with every kind of the mix among them
    #[arg(long, value_name = "COUNT", default_value_t = 2000)]
    faults: usize,
    /// Write the replicas' logs here, with a journal of every step and write
    #[arg(long, value_name = "DIRECTORY")]
    logs: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Options { seed, mix, faults, logs } = Options::parse();
    let report = suite::faults::run(seed, mix, faults, logs.as_deref()).await;
    print!("{report}");
    if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
