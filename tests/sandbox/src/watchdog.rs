//! Removes every child process and file when this process ends, even by SIGKILL.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// `read` returns when the kernel closes our end of the pipe. A dying child may still add a file, hence the retry.
const CLEAN_UP: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

struct Watchdog {
    root: PathBuf,
    /// Leads the process group that every child joins, so that the group's ID stays ours.
    leader: Child,
    _cleaner: Child,
}

static WATCHDOG: LazyLock<Watchdog> = LazyLock::new(|| {
    let root = TempDir::with_prefix("cloudseed-sandbox-").expect("create a temporary directory").keep();
    let leader = on_pipe(Command::new("sh").args(["-c", "read -r _"]));
    let cleaner = on_pipe(Command::new("sh").args(["-c", CLEAN_UP, "watchdog", &leader.id().to_string()]).arg(&root));
    Watchdog { root, leader, _cleaner: cleaner }
});

/// A process group of its own keeps the child alive through a Ctrl-C.
fn on_pipe(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().expect("run sh")
}

pub(crate) fn adopt(command: &mut Command) -> &mut Command {
    command.process_group(WATCHDOG.leader.id().cast_signed())
}

/// A new directory that goes when dropped, or else when this process ends.
pub fn scratch_dir() -> TempDir {
    TempDir::new_in(&WATCHDOG.root).expect("create a scratch directory")
}
