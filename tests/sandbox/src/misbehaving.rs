use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::kubeconfig::Access;
use crate::proxy::Listener;
use crate::{Cluster, Identity};

/// What a [`Misbehaving`] server does with every request.
#[derive(Clone, Copy, Debug)]
pub enum Misbehaviour {
    /// Never answers.
    Hang,
    /// Answers 200 with JSON that never ends and has no line break.
    Flood,
    /// Answers 400 with no header and [`Misbehaving::BAD_REQUEST_BODY`], as a wrongly set up proxy does.
    BadRequest,
}

/// A TLS endpoint that a kubeconfig trusts but that is no API server. It speaks HTTP/1.1, on the caller's runtime.
pub struct Misbehaving {
    listener: Listener,
    access: Arc<Access>,
}

impl Misbehaving {
    pub const BAD_REQUEST_BODY: &str = "The gateway could not route this request.";

    pub async fn start(misbehaviour: Misbehaviour) -> Self {
        Self::with_access(Arc::new(Access::new()), misbehaviour).await
    }

    /// One that `cluster`'s kubeconfigs trust, so that [`crate::Proxy::retarget`] can switch between the two.
    pub async fn standing_in_for(cluster: &Cluster, misbehaviour: Misbehaviour) -> Self {
        Self::with_access(cluster.access(), misbehaviour).await
    }

    async fn with_access(access: Arc<Access>, misbehaviour: Misbehaviour) -> Self {
        let acceptor = access.pki.acceptor(&[]);
        Self { listener: Listener::start(move |client| serve(acceptor.clone(), client, misbehaviour)).await, access }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    pub fn kubeconfig(&self) -> String {
        self.access.kubeconfig(Identity::OperatorToken, &self.url())
    }

    /// How many connections clients have made.
    pub fn connections(&self) -> usize {
        self.listener.accepted()
    }
}

async fn serve(acceptor: TlsAcceptor, client: TcpStream, misbehaviour: Misbehaviour) -> io::Result<()> {
    let mut stream = BufReader::new(acceptor.accept(client).await?);
    while stream.read_until(b'\n', &mut Vec::new()).await? > "\r\n".len() {}
    match misbehaviour {
        Misbehaviour::Hang => {}
        Misbehaviour::Flood => {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{\"kind\":\"").await?;
            io::copy(&mut io::repeat(b'x'), &mut stream).await?;
        }
        Misbehaviour::BadRequest => {
            let reply = format!("HTTP/1.1 400 Bad Request\r\n\r\n{}", Misbehaving::BAD_REQUEST_BODY);
            stream.write_all(reply.as_bytes()).await?;
            stream.shutdown().await?;
        }
    }
    // Closing with bytes unread would reset the connection and could lose the reply.
    io::copy(&mut stream, &mut io::sink()).await.map(drop)
}
