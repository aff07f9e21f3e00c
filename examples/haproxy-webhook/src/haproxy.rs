//! Running HAProxy, and replacing it without dropping a connection.
//!
//! A new process takes the listening sockets from the old one (`-x`), so no connection attempt finds the port closed.
//! It then tells the old one (`-sf`) to accept no more and to end with its last connection.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use tokio::{
    fs,
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

pub const SOCKET: &str = "haproxy.sock";
pub const HEALTH_FILE: &str = "haproxy.health";
const CONFIG_FILE: &str = "haproxy.cfg";
const PATIENCE: Duration = Duration::from_secs(15);

pub struct HaProxy {
    program: PathBuf,
    dir: PathBuf,
    current: Option<Child>,
    /// Replaced, but still serving their connections.
    draining: Vec<Child>,
}

impl HaProxy {
    pub fn new(program: PathBuf, dir: PathBuf) -> Self {
        Self { program, dir, current: None, draining: Vec::new() }
    }

    /// Whether a process accepts connections. Also collects those that have ended.
    pub async fn is_serving(&mut self) -> bool {
        self.draining.retain_mut(runs);
        self.current.as_mut().is_some_and(runs) && !matches!(self.serving_pid().await, Ok(None))
    }

    /// Returns once the configuration is in force. If HAProxy rejects it, the old process carries on.
    pub async fn load(&mut self, config: &str) -> anyhow::Result<()> {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.dir).args(["-db", "-f", CONFIG_FILE]).stdin(Stdio::null()).kill_on_drop(true);
        // Asking the socket also finds a process that outlived a crash of this server.
        let health = match self.serving_pid().await? {
            Some(old) => {
                command.args(["-x", SOCKET, "-sf", &old.to_string()]);
                // Right after a reload the answer may still come from the process before, so name the last one too.
                let last = self.current.as_mut().and_then(|child| runs(child).then(|| child.id())?);
                command.args(last.filter(|last| *last != old).map(|last| last.to_string()));
                // Without it, every backend would count as healthy until it is checked again.
                self.ask("show servers state").await?.unwrap_or_default()
            }
            None => "1\n".to_owned(),
        };
        fs::write(self.dir.join(HEALTH_FILE), health).await?;
        fs::write(self.dir.join(CONFIG_FILE), config).await?;
        let mut child = command.spawn().with_context(|| format!("run {}", self.program.display()))?;
        let takeover = async {
            while !self.serving_pid().await.is_ok_and(|pid| pid.is_some() && pid == child.id()) {
                if let Some(status) = child.try_wait()? {
                    bail!("HAProxy ended with {status}");
                }
                sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        timeout(PATIENCE, takeover).await.context("HAProxy did not start in time")??;
        self.draining.extend(self.current.replace(child));
        Ok(())
    }

    pub async fn stop(&mut self) {
        for mut child in self.draining.drain(..).chain(self.current.take()) {
            drop(child.kill().await);
        }
    }

    async fn serving_pid(&self) -> anyhow::Result<Option<u32>> {
        let Some(info) = self.ask("show info").await? else { return Ok(None) };
        let pid = info.lines().find_map(|line| line.strip_prefix("Pid: ")?.parse().ok());
        pid.context("HAProxy did not tell its process ID").map(Some)
    }

    /// None if no HAProxy runs.
    async fn ask(&self, command: &str) -> anyhow::Result<Option<String>> {
        use std::io::ErrorKind::{ConnectionRefused, NotFound};
        let path = self.dir.join(SOCKET);
        let exchange = async {
            let mut socket = match UnixStream::connect(&path).await {
                Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
                socket => socket?,
            };
            socket.write_all(format!("{command}\n").as_bytes()).await?;
            let mut answer = String::new();
            socket.read_to_string(&mut answer).await?;
            std::io::Result::Ok(Some(answer))
        };
        timeout(PATIENCE, exchange).await?.with_context(|| format!("ask HAProxy at {}", path.display()))
    }
}

fn runs(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}
