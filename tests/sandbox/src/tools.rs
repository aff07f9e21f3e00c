use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the sandbox lies in tests/sandbox")
}

/// The path of a program that `hack/tools` knows, such as `kubectl`, `helm`, or `1.30` for that kube-apiserver.
pub fn tool(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    FOUND.lock().entry(name.to_owned()).or_insert_with(|| locate(name)).clone()
}

fn locate(name: &str) -> PathBuf {
    let output = Command::new(repository().join("hack/tools")).arg(name).output().expect("run hack/tools");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

/// The 29 of `1.29` or `1.29.4`.
pub(crate) fn minor_of(version: &str) -> u32 {
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
    minor.unwrap_or_else(|| panic!("{version:?} is not a Kubernetes version such as 1.29"))
}
