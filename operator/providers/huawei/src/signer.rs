//! Huawei's `SDK-HMAC-SHA256` request signature.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

const ALGORITHM: &str = "SDK-HMAC-SHA256";
const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug)]
pub struct Key {
    pub access: SecretString,
    pub secret: SecretString,
}

pub struct Message<'a> {
    pub method: &'a str,
    /// With its port, if the URL has one.
    pub host: &'a str,
    /// As it is sent.
    pub path: &'a str,
    /// From [`query_string`].
    pub query: &'a str,
    pub headers: Vec<(&'a str, &'a str)>,
    pub body: &'a [u8],
}

/// The one spelling of a query that is both sent and signed.
pub fn query_string(pairs: &[(&str, &str)]) -> String {
    let mut pairs = pairs.to_vec();
    pairs.sort_unstable();
    let pair = |(key, value): &(&str, &str)| format!("{}={}", escape(key.as_bytes()), escape(value.as_bytes()));
    pairs.iter().map(pair).collect::<Vec<_>>().join("&")
}

/// The headers to add to the message.
pub fn sign(key: &Key, message: &Message, now: Timestamp) -> Vec<(&'static str, String)> {
    let date = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let mut added = vec![("x-sdk-date", date.clone())];
    // Proxies drop headers with an underscore, so those cannot be signed.
    let signable = message.headers.iter().filter(|(name, _)| !name.contains('_'));
    let mut headers: BTreeMap<String, &str> =
        signable.map(|(name, value)| (name.to_lowercase(), value.trim())).collect();
    headers.extend([("host".to_owned(), message.host), ("x-sdk-date".to_owned(), &date)]);

    let mut payload = hex::encode(Sha256::digest(message.body));
    if headers.get("content-type").is_some_and(|kind| !kind.starts_with("application/json")) {
        headers.insert("x-sdk-content-sha256".to_owned(), UNSIGNED_PAYLOAD);
        added.push(("x-sdk-content-sha256", UNSIGNED_PAYLOAD.to_owned()));
        if !message.body.is_empty() {
            payload = UNSIGNED_PAYLOAD.to_owned();
        }
    }

    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let names = headers.into_keys().collect::<Vec<_>>().join(";");
    let canonical = [message.method, &canonical_path(message.path), message.query, &lines, &names, &payload].join("\n");
    let text = format!("{ALGORITHM}\n{date}\n{}", hex::encode(Sha256::digest(canonical)));
    // HMAC takes a key of any length.
    let signature = Hmac::<Sha256>::new_from_slice(key.secret.expose_secret().as_bytes())
        .map(|mac| hex::encode(mac.chain_update(text).finalize().into_bytes()))
        .unwrap_or_default();
    let access = key.access.expose_secret();
    added.push(("authorization", format!("{ALGORITHM} Access={access}, SignedHeaders={names}, Signature={signature}")));
    added
}

fn canonical_path(path: &str) -> String {
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let path = decoded.split(|byte| *byte == b'/').map(escape).collect::<Vec<_>>().join("/");
    if path.ends_with('/') { path } else { path + "/" }
}

fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    fn check(file: &str) {
        let file: Value = serde_json::from_str(file).unwrap();
        let key = Key { access: text(&file["access_key"]).into(), secret: text(&file["secret_key"]).into() };
        let vectors = file["vectors"].as_array().unwrap();
        assert!(!vectors.is_empty());
        for vector in vectors {
            let (input, expected) = (&vector["input"], &vector["expected"]);
            let pairs = input["query"].as_array().unwrap().iter().map(|pair| (text(&pair[0]), text(&pair[1])));
            let query = query_string(&pairs.collect::<Vec<_>>());
            let headers = input["headers"].as_object().unwrap().iter().map(|(name, value)| (&**name, text(value)));
            let token = input["security_token"].as_str().map(|token| ("X-Security-Token", token));
            let message = Message {
                method: text(&input["method"]),
                host: text(&input["host"]),
                path: text(&input["path"]),
                query: &query,
                headers: headers.chain(token).collect(),
                body: text(&input["body"]).as_bytes(),
            };
            let added = sign(&key, &message, text(&file["x_sdk_date"]).parse().unwrap());
            assert_eq!(added.last().unwrap().1, text(&expected["authorization"]), "{}", vector["name"]);
            assert_eq!(query, text(&expected["request_target"]).split_once('?').unwrap_or_default().1);
            println!("{} passed", vector["name"]);
        }
    }

    /// `HUAWEI_SIGNING_VECTORS` may name a further file of the same form.
    #[test]
    fn signs_as_huaweis_sdk_does() {
        check(include_str!("../tests/signatures.json"));
        if let Some(path) = std::env::var_os("HUAWEI_SIGNING_VECTORS") {
            check(&std::fs::read_to_string(path).unwrap());
        }
    }
}
