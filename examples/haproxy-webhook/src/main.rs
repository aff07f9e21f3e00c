//! A load balancer webhook for cloudseed that drives HAProxy on the same machine.
//!
//! `api` speaks the contract, `admission` decides what is accepted and at which address, `config` writes HAProxy's
//! configuration, `haproxy` runs it, and `store` keeps all of it in step with the state file.

mod admission;
mod api;
mod config;
mod haproxy;
mod listener;
mod model;
mod store;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use clap::Parser;
use ipnet::IpNet;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::store::Store;

/// A load balancer webhook for cloudseed that drives HAProxy on this machine.
#[derive(Clone, Debug, Parser)]
#[command(version)]
pub struct Options {
    /// Where the API listens. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443")]
    pub listen: SocketAddr,
    /// The accepted bearer tokens, one a line, read anew for each request
    #[arg(long, value_name = "PATH")]
    pub token_file: PathBuf,
    /// The API's PEM certificate chain, read anew for each connection
    #[arg(long, value_name = "PATH", requires = "tls_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "PATH", requires = "tls_cert_file")]
    pub tls_key_file: Option<PathBuf>,
    /// Holds the balancers, and HAProxy's configuration and socket
    #[arg(long, value_name = "PATH")]
    pub state_dir: PathBuf,
    /// Addresses for balancers. This machine must be able to listen on them. Repeatable
    #[arg(long, value_name = "CIDR", required = true)]
    pub address_pool: Vec<IpNet>,
    /// Where Nodes may be. A cluster can claim any address, so backends elsewhere are left out. Repeatable
    #[arg(long, value_name = "CIDR", required = true)]
    pub backend_network: Vec<IpNet>,
    /// The HAProxy program, 2.4 or later
    #[arg(long, value_name = "PATH", default_value = "haproxy")]
    pub haproxy: PathBuf,
    /// HAProxy's limit on client connections. Each takes two file descriptors
    #[arg(long, value_name = "N", default_value_t = 4000)]
    pub max_connections: u32,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let secure = listener::tls(&options).await?.is_some() || options.listen.ip().is_loopback();
    ensure!(secure, "--listen {} needs --tls-cert-file and --tls-key-file", options.listen);
    ensure!(!api::tokens(&options).await?.is_empty(), "{} holds no token", options.token_file.display());
    let socket = TcpListener::bind(options.listen).await.with_context(|| format!("listen on {}", options.listen))?;
    let store = Arc::new(Store::open(options.clone()).await?);
    eprintln!("listening on {}", socket.local_addr()?);
    tokio::select! {
        () = listener::serve(socket, options, api::router(store.clone())) => {}
        () = store.keep_haproxy_running() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    store.stop().await;
    Ok(())
}
