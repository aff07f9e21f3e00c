use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use fuzzer::{SECRET, fuzz};
use serde_json::Value;

use crate::Kubeconfig;

#[test]
fn kubeconfigs() {
    let pem = |kind: &str| BASE64_STANDARD.encode(format!("-----BEGIN {kind}-----\nMAA=\n-----END {kind}-----\n"));
    let (certificate, key) = (pem("CERTIFICATE"), pem("PRIVATE KEY"));
    let file = |user: &str| {
        format!(
            "current-context: \"c\"\nusers:\n- name: u\n  user:\n    {user}\ncontexts:\n- name: c\n  context: {{cluster: k, \
             user: u}}\nclusters:\n- name: k\n  cluster:\n    server: https://[::1]:6443/k8s\n    tls-server-name: \
             api.example\n    certificate-authority-data: {certificate}\n"
        )
    };
    let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"iat":10,"exp":70}"#);
    let token = file(&format!("token: e30.{claims}.{SECRET}"));
    let json = serde_saphyr::from_str::<Value>(&token).unwrap().to_string();
    let both =
        file(&format!("client-certificate-data: {certificate}\n    client-key-data: {key}\n    token: '{SECRET}'"));
    let words = "exec auth-provider tokenFile client-key proxy-url as username password insecure-skip-tls-verify http";
    fuzz(&[token, json, both], words, |text| Vec::from_iter(Kubeconfig::parse(text).map(|it| it.validity()).err()));
}
