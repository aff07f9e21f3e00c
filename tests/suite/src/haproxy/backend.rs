use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// What listens at a node port: an HTTP server that answers with its name. It stops when dropped.
pub struct Backend {
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

struct Shared {
    name: String,
    healthy: AtomicBool,
    lines: Mutex<Vec<String>>,
}

impl Backend {
    pub async fn start(name: &str, ip: Ipv4Addr, port: u16) -> Self {
        let listener = TcpListener::bind((ip, port)).await.expect("listen as a backend");
        let shared = Arc::new(Shared { name: name.to_owned(), healthy: true.into(), lines: Mutex::default() });
        let (mut task, state) = (JoinSet::new(), shared.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(serve(stream, state.clone()));
            }
        });
        Self { shared, _task: task }
    }

    /// An unhealthy backend answers 503 to every path but `/`.
    pub fn set_healthy(&self, healthy: bool) {
        self.shared.healthy.store(healthy, Ordering::Relaxed);
    }

    /// Whether the first line of a request began like this.
    pub fn has_seen(&self, start: &str) -> bool {
        self.shared.lines.lock().iter().any(|line| line.starts_with(start))
    }
}

async fn serve(stream: TcpStream, shared: Arc<Shared>) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(first) = lines.next_line().await? {
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let good = first.starts_with("GET / ") || shared.healthy.load(Ordering::Relaxed);
        if !shared.lines.lock().contains(&first) {
            shared.lines.lock().push(first);
        }
        let (status, name) = (if good { "200 OK" } else { "503 Unavailable" }, &shared.name);
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{name}\n", name.len() + 1);
        lines.get_mut().write_all(answer.as_bytes()).await?;
    }
    Ok(())
}
