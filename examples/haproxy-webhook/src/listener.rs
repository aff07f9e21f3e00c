//! Connections to the API, with or without TLS.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    fs,
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::Options;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that none is closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn tls(options: &Options) -> anyhow::Result<Option<TlsAcceptor>> {
    let (Some(cert_file), Some(key_file)) = (&options.tls_cert_file, &options.tls_key_file) else { return Ok(None) };
    let load = async {
        let (chain, key) = (fs::read_to_string(cert_file).await?, fs::read_to_string(key_file).await?);
        let [chain, key] = [&chain, &key].map(|pem| pem.trim_start_matches('\u{feff}').as_bytes());
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_slice(key)?,
            )?;
        anyhow::Ok(Some(Arc::new(config).into()))
    };
    load.await.with_context(|| format!("load {} and {}", cert_file.display(), key_file.display()))
}

pub async fn serve(socket: TcpListener, options: Options, router: Router) {
    let (options, mut connections) = (Arc::new(options), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        match socket.accept().await {
            Ok((stream, _)) => drop(connections.spawn(connection(stream, options.clone(), router.clone()))),
            Err(error) => {
                eprintln!("error: accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn connection(stream: TcpStream, options: Arc<Options>, router: Router) {
    drop(stream.set_nodelay(true));
    match tls(&options).await {
        Ok(None) => http(stream, router).await,
        Ok(Some(acceptor)) => {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                http(stream, router).await;
            }
        }
        Err(error) => eprintln!("error: {error:#}"),
    }
}

async fn http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    drop(server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await);
}
