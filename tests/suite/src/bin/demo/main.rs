//! Shows the real operator at work on real API servers and simulated clouds. Run it with `hack/demo`.

mod azure;
mod discovery;
mod fleet;
mod hetzner;
mod huawei;
mod rollouts;
mod stage;
mod webhook;

use clap::Parser;
use stage::Stage;

/// Starts a seed, user clusters, simulated clouds and the operator on loopback, and shows them at work.
#[derive(Parser)]
#[command(name = "hack/demo")]
struct Options {
    /// Exit once the outcome is verified, instead of staying up
    #[arg(long)]
    check: bool,
}

#[tokio::main]
async fn main() {
    let options = Options::parse();
    let mut stage = Stage::new().await;

    // Each scene asserts what it shows.
    fleet::play(&mut stage).await;
    hetzner::play(&mut stage).await;
    azure::play(&mut stage).await;
    huawei::play(&mut stage).await;
    webhook::play(&mut stage).await;
    rollouts::play(&mut stage).await;
    discovery::play(&mut stage).await;

    if !options.check {
        stage.stay_up().await;
    }
    drop(stage);
    println!("\nEverything shown was verified, and all processes have stopped.");
}
