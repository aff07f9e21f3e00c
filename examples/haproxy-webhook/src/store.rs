//! The balancers, kept in step with HAProxy and the state file. Changes happen one at a time.

use std::{
    collections::BTreeSet,
    fs::File,
    io::ErrorKind,
    net::{IpAddr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use tokio::{
    fs,
    io::AsyncWriteExt,
    sync::{Mutex, watch},
};

use crate::{
    Options, admission, config,
    haproxy::HaProxy,
    model::{Balancer, Balancers, EnsureRequest, Refusal},
};

const STATE_FILE: &str = "balancers.json";

pub struct Store {
    pub options: Options,
    /// What is both in force and on disk. Reading it never waits for a reload.
    balancers: watch::Sender<Arc<Balancers>>,
    /// Held for the whole of a change.
    haproxy: Mutex<HaProxy>,
    _only_server: File,
}

impl Store {
    pub async fn open(options: Options) -> anyhow::Result<Self> {
        let dir = &options.state_dir;
        fs::create_dir_all(dir).await.with_context(|| format!("create {}", dir.display()))?;
        let lock = File::create(dir.join("lock")).with_context(|| format!("write to {}", dir.display()))?;
        ensure!(lock.try_lock().is_ok(), "another server uses {}", dir.display());
        // A damaged file stops the start: an empty list would be believed.
        let path = dir.join(STATE_FILE);
        let balancers = match fs::read_to_string(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Balancers::new()),
            Err(error) => Err(anyhow::Error::from(error)),
            Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(Into::into),
        };
        let balancers = balancers.with_context(|| format!("read {}", path.display()))?;
        // HAProxy runs in the state directory, but a bare name is for PATH.
        let bare = options.haproxy.components().count() == 1;
        let program = if bare { options.haproxy.clone() } else { std::path::absolute(&options.haproxy)? };
        let mut haproxy = HaProxy::new(program, dir.clone());
        haproxy.load(&config::render(&balancers, &options)).await?;
        let balancers = watch::Sender::new(Arc::new(balancers));
        Ok(Self { options, balancers, haproxy: Mutex::new(haproxy), _only_server: lock })
    }

    pub fn balancers(&self) -> Arc<Balancers> {
        self.balancers.borrow().clone()
    }

    pub async fn ensure(&self, cluster: &str, service: &str, request: EnsureRequest) -> Result<Balancer, Refusal> {
        admission::check(&request.spec)?;
        let mut haproxy = self.haproxy.lock().await;
        let mut all = Balancers::clone(&self.balancers());
        let old = all.get_mut(cluster).and_then(|balancers| balancers.remove(service));
        let taken = all.values().flat_map(|cluster| cluster.values()).flat_map(|b| b.addresses.clone()).collect();
        let current = old.as_ref().map(|old| old.addresses.as_slice()).unwrap_or_default();
        let published: Vec<IpAddr> = request.published_addresses.iter().filter_map(|text| text.parse().ok()).collect();
        let addresses = admission::allocate(&request.spec, current, &published, &taken, &self.options.address_pool)?;
        let new = Balancer { addresses, spec: request.spec };
        (&sockets(&new) - &old.as_ref().map(sockets).unwrap_or_default()).into_iter().try_for_each(check_free)?;
        all.entry(cluster.to_owned()).or_default().insert(service.to_owned(), new.clone());
        self.commit(&mut haproxy, all).await.map(|()| new)
    }

    pub async fn delete(&self, cluster: &str, service: &str) -> Result<(), Refusal> {
        let mut haproxy = self.haproxy.lock().await;
        let mut all = Balancers::clone(&self.balancers());
        all.get_mut(cluster).and_then(|balancers| balancers.remove(service));
        all.retain(|_, balancers| !balancers.is_empty());
        self.commit(&mut haproxy, all).await
    }

    /// HAProxy comes first, so that the file never holds what HAProxy would not start with.
    async fn commit(&self, haproxy: &mut HaProxy, new: Balancers) -> Result<(), Refusal> {
        let old = self.balancers();
        if *old == new {
            return Ok(());
        }
        let (old_config, new_config) = (config::render(&old, &self.options), config::render(&new, &self.options));
        if new_config != old_config {
            haproxy.load(&new_config).await.map_err(|error| Refusal::internal(&error))?;
        }
        if let Err(error) = self.save(&new).await.context("save the balancers") {
            let undone = haproxy.load(&old_config).await;
            return Err(Refusal::internal(&undone.err().unwrap_or(error)));
        }
        self.balancers.send_replace(Arc::new(new));
        Ok(())
    }

    async fn save(&self, balancers: &Balancers) -> anyhow::Result<()> {
        let dir = &self.options.state_dir;
        let draft = dir.join("balancers.new");
        let mut file = fs::File::create(&draft).await?;
        file.write_all(&serde_json::to_vec_pretty(balancers)?).await?;
        file.flush().await?;
        file.sync_all().await?;
        fs::rename(draft, dir.join(STATE_FILE)).await?;
        Ok(fs::File::open(dir).await?.sync_all().await?)
    }

    pub async fn keep_haproxy_running(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut haproxy = self.haproxy.lock().await;
            if !haproxy.is_serving().await {
                eprintln!("HAProxy has ended; starting it again");
                if let Err(error) = haproxy.load(&config::render(&self.balancers(), &self.options)).await {
                    eprintln!("error: {error:#}");
                }
            }
        }
    }

    pub async fn stop(&self) {
        self.haproxy.lock().await.stop().await;
    }
}

fn sockets(balancer: &Balancer) -> BTreeSet<SocketAddr> {
    let on = |ip: IpAddr| balancer.spec.ports.iter().map(move |port| SocketAddr::new(ip, port.port.get()));
    balancer.addresses.iter().copied().flat_map(on).collect()
}

/// HAProxy must never meet a port that it cannot have: it would pause every other listener while it tries again.
fn check_free(socket: SocketAddr) -> Result<(), Refusal> {
    TcpListener::bind(socket).map(drop).map_err(|error| {
        let passing = error.kind() == ErrorKind::AddrInUse;
        let status = if passing { StatusCode::CONFLICT } else { StatusCode::UNPROCESSABLE_ENTITY };
        Refusal(status, format!("the load balancer cannot listen on {socket}: {error}"))
    })
}
