//! The reference webhook server with its HAProxy, backends for it, and clients, all on loopback.

mod backend;
mod traffic;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use backend::Backend;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sandbox::{DEADLINE, Launch, Port, Process, Signal, eventually, scratch_dir, tool};
use tempfile::TempDir;
pub use traffic::{Connection, Traffic, fetch};

/// The last bytes of the address pool's six addresses begin here. Those below are for Nodes.
const POOL: u8 = 128;

/// It speaks TLS and wants a token. Its addresses are a /24 of 127.0.0.0/8 that no other instance uses.
pub struct HaproxyWebhook {
    process: Option<Process>,
    dir: TempDir,
    api: Port,
    /// For Services' ports: nothing on this machine listens on them at the wildcard address.
    ports: [Port; 2],
}

impl HaproxyWebhook {
    pub async fn start() -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let mut webhook = Self { process: None, dir: scratch_dir(), api: Port::reserve(), ports };
        webhook.rotate("first-haproxy-token");
        webhook.restart().await;
        webhook
    }

    /// `token`, `ca.pem`, or something below `state`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Replaces the token, the certificate and its authority.
    pub fn rotate(&self, token: &str) {
        let key = || KeyPair::generate().expect("generate a key");
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test-ca");
        let (authority, key) = (CertifiedIssuer::self_signed(authority, key()).expect("sign the CA"), key());
        let serving = CertificateParams::new(["127.0.0.1".to_owned()]).and_then(|p| p.signed_by(&key, &authority));
        let files = [
            ("ca.pem", authority.pem()),
            ("key.pem", key.serialize_pem()),
            ("cert.pem", serving.expect("sign a certificate").pem()),
            ("token", format!("{token}\n")),
        ];
        for (name, text) in files {
            fs::write(self.file(name), text).expect("write a credential");
        }
    }

    /// The server, not yet started.
    pub fn launch(&self) -> Launch {
        Launch::built("haproxy-webhook")
            .current_dir(self.dir.path())
            .args("--token-file token --tls-cert-file cert.pem --tls-key-file key.pem --state-dir state".split(' '))
            .arg(format!("--listen={}", self.api.address()))
            .arg(format!("--address-pool={}/29", self.ip(POOL)))
            .arg(format!("--backend-network={}/25", self.ip(0)))
            .args(["--max-connections=200", "--haproxy"])
            .arg(tool("haproxy"))
    }

    /// Starts the server, which must not be running.
    pub async fn restart(&mut self) {
        let process = self.process.insert(self.launch().spawn());
        eventually("the webhook to listen", || async {
            assert!(process.exit_status().is_none(), "the webhook has exited");
            process.output().contains("listening on")
        })
        .await;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the webhook was started")
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.api.address())
    }

    /// The operator's flags that offer this server as `name`.
    pub fn flags(&self, name: &str) -> [String; 3] {
        [
            format!("--webhook={name}={}", self.url()),
            format!("--webhook-token-file={name}={}", self.file("token").display()),
            format!("--webhook-ca-file={name}={}", self.file("ca.pem").display()),
        ]
    }

    /// `cloudseed conformance` against this server.
    pub fn conformance(&self) -> Launch {
        let [port, other_port] = self.ports();
        Launch::cloudseed()
            .current_dir(self.dir.path())
            .args(["conformance", &self.url(), "--token-file=token", "--ca-file=ca.pem"])
            .args([format!("--ports={port},{other_port}"), format!("--node-port={port}")])
            .arg(format!("--backends={},{}", self.ip(101), self.ip(102)))
    }

    /// An address of its /24: a Node's from 1 to 127, and a balancer's from 129 to 134.
    pub fn ip(&self, last: u8) -> Ipv4Addr {
        let [high, low] = self.api.address().port().to_be_bytes();
        Ipv4Addr::new(127, high, low, last)
    }

    pub fn ports(&self) -> [u16; 2] {
        self.ports.each_ref().map(|port| port.address().port())
    }

    /// The first of [`Self::ports`] at a balancer's address.
    pub fn front(&self, ip: &str) -> SocketAddr {
        let ip: Ipv4Addr = ip.parse().expect("an IPv4 address");
        assert!(ip.is_loopback(), "{ip} is not from the pool");
        (ip, self.ports()[0]).into()
    }
}

impl Drop for HaproxyWebhook {
    /// Killing the server would leave its HAProxy running.
    fn drop(&mut self) {
        if let Some(process) = self.process.as_ref().filter(|process| process.exit_status().is_none()) {
            process.signal(Signal::Term);
            let started = Instant::now();
            while process.exit_status().is_none() && started.elapsed() < DEADLINE {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
