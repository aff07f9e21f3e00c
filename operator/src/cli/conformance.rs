//! `cloudseed conformance`: checks a webhook server against the contract.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use cloudseed_cloud::{Endpoint, Http};
use cloudseed_webhook::{
    Access, CONTRACT,
    conformance::{self, Options, Verdict},
};

use super::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The server, as in --webhook NAME=URL
    #[arg(required_unless_present = "print_contract")]
    url: Option<String>,
    /// The file with its bearer token. Needed unless the URL is plain HTTP
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// The PEM file of the only authorities to trust [default: the system's]
    #[arg(long, value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// Two Node addresses that the server accepts. Nothing needs to listen there
    #[arg(long, value_name = "IP,IP", value_delimiter = ',', default_value = "127.0.0.2,127.0.0.3")]
    backends: Vec<IpAddr>,
    /// Two TCP ports on which the test balancers listen
    #[arg(long, value_name = "PORT,PORT", value_delimiter = ',', default_value = "8080,8081")]
    ports: Vec<u16>,
    /// The port of the backends
    #[arg(long, value_name = "PORT", default_value_t = 30_080)]
    node_port: u16,
    /// The tenant of the test balancers
    #[arg(long, value_name = "NAMESPACE", default_value = "cloudseed-conformance")]
    tenant: String,
    /// How long a balancer may stay Pending or Deleting
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    wait_seconds: u64,
    /// Print the OpenAPI document instead
    #[arg(long, exclusive = true)]
    print_contract: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Some(url) = args.url.filter(|_| !args.print_contract) else {
        return Ok(print(CONTRACT)?);
    };
    let url: Endpoint = url.parse().map_err(|why: String| anyhow!(why))?;
    let access = Access { url, token_file: args.token_file, ca_file: args.ca_file };
    let options = Options {
        tenant: args.tenant,
        backends: args.backends.try_into().ok().context("--backends takes two addresses")?,
        ports: args.ports.try_into().ok().context("--ports takes two ports")?,
        node_port: args.node_port,
        patience: Duration::from_secs(args.wait_seconds),
    };
    let interrupt = async {
        drop(tokio::signal::ctrl_c().await);
        eprintln!("Deleting the test balancers.");
    };
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    let report = |line: conformance::Line| {
        // A closed pipe must not keep the balancers from being deleted.
        drop(print(&format!("{line}\n")));
        match line.verdict {
            Verdict::Passed => passed += 1,
            Verdict::Failed(_) => failed += 1,
            Verdict::Skipped(_) => skipped += 1,
        }
    };
    conformance::run(&Http::new(&[], |_| ())?, access, options, interrupt, report).await.map_err(|why| anyhow!(why))?;
    print(&format!("\n{passed} passed, {failed} failed, {skipped} skipped\n"))?;
    ensure!(failed == 0, "the server does not conform to the contract");
    Ok(())
}
