use std::io::{Error, Result};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandbox::{DEADLINE, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// One HTTP connection. Unlike a client library, it never reconnects or retries, which would hide a loss.
pub struct Connection(Lines<BufReader<TcpStream>>);

impl Connection {
    pub async fn open(from: Ipv4Addr, to: SocketAddr) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((from, 0).into())?;
        Ok(Self(BufReader::new(socket.connect(to).await?).lines()))
    }

    /// The name of the backend that answers.
    pub async fn get(&mut self) -> Result<String> {
        let exchange = async {
            self.0.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n").await?;
            let status = self.0.next_line().await?;
            while self.0.next_line().await?.is_some_and(|header| !header.is_empty()) {}
            let name = self.0.next_line().await?.filter(|_| status.as_deref() == Some("HTTP/1.1 200 OK"));
            name.ok_or_else(|| Error::other(format!("the answer was {status:?}")))
        };
        timeout(DEADLINE, exchange).await?
    }
}

/// One request on a new connection.
pub async fn fetch(address: SocketAddr) -> Result<String> {
    Connection::open(Ipv4Addr::LOCALHOST, address).await?.get().await
}

/// Clients that send requests until stopped, each on a new connection.
pub struct Traffic {
    results: Arc<Mutex<Vec<Result<String>>>>,
    stopping: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl Traffic {
    pub fn start(address: SocketAddr) -> Self {
        let mut traffic = Self { results: Arc::default(), stopping: Arc::default(), clients: JoinSet::new() };
        for _ in 0..4 {
            let (results, stopping) = (traffic.results.clone(), traffic.stopping.clone());
            traffic.clients.spawn(async move {
                while !stopping.load(Ordering::Relaxed) {
                    let result = fetch(address).await;
                    results.lock().push(result);
                    // Keeps a long wait from using up the machine's ports.
                    sleep(Duration::from_millis(3)).await;
                }
            });
        }
        traffic
    }

    /// Waits until 50 new requests in a row have been answered by these backends, and by each of them.
    pub async fn wait_served_by(&self, names: &[&str]) {
        let start = self.results.lock().len();
        eventually(&format!("traffic to reach just {names:?}"), || async {
            let results = self.results.lock();
            let recent: Vec<&str> =
                results[start..].iter().rev().take(50).map(|r| r.as_deref().unwrap_or("")).collect();
            let settled = recent.len() == 50
                && recent.iter().all(|name| names.contains(name))
                && names.iter().all(|name| recent.contains(name));
            if settled { Ok(()) } else { Err(format!("{recent:?}")) }
        })
        .await;
    }

    /// Asserts that no request was lost, and returns how many there were.
    pub async fn finish(self) -> usize {
        self.stopping.store(true, Ordering::Relaxed);
        self.clients.join_all().await;
        let results = self.results.lock();
        let lost: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
        assert!(lost.is_empty(), "{} of {} requests were lost, first: {}", lost.len(), results.len(), lost[0]);
        results.len()
    }
}
