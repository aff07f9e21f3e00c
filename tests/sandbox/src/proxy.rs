use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

/// Serves a loopback port, and ends all its connections when dropped.
pub(crate) struct Listener {
    pub address: SocketAddr,
    counts: Arc<Counts>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    open: AtomicUsize,
}

impl Listener {
    pub async fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let address = listener.local_addr().expect("read the listener's address");
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => {
                        connections.spawn(serve(accepted.expect("accept a connection").0));
                        shared.accepted.fetch_add(1, Ordering::SeqCst);
                    }
                    Some(_) = connections.join_next() => {}
                }
                shared.open.store(connections.len(), Ordering::SeqCst);
            }
        });
        Self { address, counts, task }
    }

    pub fn accepted(&self) -> usize {
        self.counts.accepted.load(Ordering::SeqCst)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Pass,
    Refuse,
    BlackHole,
}

/// Faults are counted, so that a connection notices one that is already over.
#[derive(Clone, Copy)]
struct Switches {
    target: SocketAddr,
    mode: Mode,
    cuts: u64,
    black_holes: u64,
}

/// A TCP proxy that stands for the network between a client and a server. It runs on the caller's runtime.
pub struct Proxy {
    listener: Listener,
    switches: watch::Sender<Switches>,
}

impl Proxy {
    pub async fn start(target: SocketAddr) -> Self {
        let (switches, seen) = watch::channel(Switches { target, mode: Mode::Pass, cuts: 0, black_holes: 0 });
        let listener = Listener::start(move |client| relay(client, *seen.borrow(), seen.clone())).await;
        Self { listener, switches }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// The `https` URL, for [`crate::Cluster::kubeconfig_via`].
    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// Lets new connections through.
    pub fn pass(&self) {
        self.switches.send_modify(|switches| switches.mode = Mode::Pass);
    }

    /// Closes all connections, and each new one at once. For a port that refuses outright, see [`crate::Port`].
    pub fn refuse(&self) {
        self.switches.send_modify(|switches| switches.mode = Mode::Refuse);
        self.cut();
    }

    /// Keeps old and new connections open and drops their bytes. They stay half-open after [`Self::pass`].
    pub fn black_hole(&self) {
        self.switches.send_modify(|switches| {
            switches.mode = Mode::BlackHole;
            switches.black_holes += 1;
        });
    }

    /// Closes all connections, once.
    pub fn cut(&self) {
        self.switches.send_modify(|switches| switches.cuts += 1);
    }

    /// Sends new connections to another server, and closes the old ones.
    pub fn retarget(&self, target: SocketAddr) {
        self.switches.send_modify(|switches| switches.target = target);
        self.cut();
    }

    /// How many connections clients have made, in any mode.
    pub fn connections(&self) -> usize {
        self.listener.accepted()
    }

    pub fn open_connections(&self) -> usize {
        self.listener.counts.open.load(Ordering::SeqCst)
    }
}

async fn relay(client: TcpStream, at_start: Switches, mut switches: watch::Receiver<Switches>) -> io::Result<()> {
    let carrying = carry(client, at_start, switches.clone());
    tokio::select! {
        biased;
        _ = switches.wait_for(|now| now.cuts != at_start.cuts) => Ok(()),
        result = carrying => result,
    }
}

async fn carry(mut client: TcpStream, at_start: Switches, mut switches: watch::Receiver<Switches>) -> io::Result<()> {
    let _held_open = match at_start.mode {
        Mode::Refuse => return Ok(()),
        Mode::BlackHole => None,
        Mode::Pass => {
            let mut server = TcpStream::connect(at_start.target).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::select! {
                biased;
                _ = switches.wait_for(|now| now.black_holes != at_start.black_holes) => {}
                result = io::copy_bidirectional(&mut client, &mut server) => return result.map(drop),
            }
            Some(server)
        }
    };
    io::copy(&mut client, &mut io::sink()).await.map(drop)
}
