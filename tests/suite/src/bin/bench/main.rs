//! Measures the real operator, alone and beside a stock Hetzner CCM. Run it with `hack/bench`.

mod arrivals;
mod chart;
mod contender;
mod crowd;
mod estate;
mod measure;
mod report;
mod scenarios;
mod site;
mod stock;

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser};
use futures::FutureExt;
use report::{Report, Sheet};

/// Measures cloudseed on real API servers and simulated clouds, all on loopback.
///
/// A missed target is reported and leaves the exit code at 0. A scenario whose checks fail makes it 1.
#[derive(Parser)]
#[command(name = "hack/bench")]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// A stock Hetzner CCM binary to compare with
    #[arg(long, value_name = "FILE", env = "STOCK_HETZNER_CCM")]
    stock: Option<PathBuf>,
    /// How many user clusters get an API server, and so a Lease, of their own [default: 16]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    api_servers: Option<usize>,
    /// Try the scenarios out at tiny sizes. The figures mean nothing
    #[arg(long)]
    small: bool,
    /// Also write the results here, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Run nothing, and print the comparisons in these JSON results as an SVG chart
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "scenarios")]
    chart: Vec<PathBuf>,
    /// How often the stock CCM and cloudseed each do the work that is timed [default: 5]
    #[arg(long, value_name = "COUNT", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    rounds: Option<usize>,
}

fn scenario_names() -> PossibleValuesParser {
    scenarios::ALL.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about)).into()
}

impl Options {
    pub fn size<T>(&self, full: T, small: T) -> T {
        if self.small { small } else { full }
    }

    pub fn api_servers(&self) -> usize {
        self.api_servers.unwrap_or(self.size(16, 2))
    }

    /// The operator's default. An idle figure must cover whole intervals, or it would leave the resync out.
    pub fn resync(&self) -> Duration {
        Duration::from_secs(self.size(300, 10))
    }
}

fn results(file: &Path) -> anyhow::Result<serde_json::Value> {
    Ok(serde_json::from_slice(&std::fs::read(file)?)?)
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let mut options = Options::parse();
    if !options.chart.is_empty() {
        let results =
            options.chart.iter().map(|file| results(file).with_context(|| format!("read {}", file.display())));
        print!("{}", chart::svg(&results.collect::<anyhow::Result<Vec<_>>>()?));
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(stock) = &mut options.stock {
        *stock = stock.canonicalize().with_context(|| format!("no stock CCM at {}", stock.display()))?;
    }
    let mut report = Report::new(options.small);
    let chosen = |name| options.scenarios.is_empty() || options.scenarios.iter().any(|wanted| wanted == name);
    for scenario in scenarios::ALL.iter().filter(|scenario| chosen(scenario.name)) {
        eprintln!("==> {}: {}", scenario.name, scenario.about);
        let (started, mut sheet) = (Instant::now(), Sheet::new(scenario.name));
        // One scenario's failure should not cost an hour of the others' figures.
        let outcome = AssertUnwindSafe((scenario.run)(&options, &mut sheet)).catch_unwind().await;
        eprintln!("    took {:.0?}", started.elapsed());
        report.add(sheet, outcome.is_ok());
        if let Some(file) = &options.json {
            std::fs::write(file, format!("{:#}\n", report.json()))
                .with_context(|| format!("write {}", file.display()))?;
        }
    }
    print!("{report}");
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
