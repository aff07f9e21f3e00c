//! Verifies SDK-HMAC-SHA256 against the headers that the client says it signed.

use axum::http::request::Parts;
use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

const ALGORITHM: &str = "SDK-HMAC-SHA256";
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(15);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) struct Authorization<'a> {
    pub access_key: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

impl<'a> Authorization<'a> {
    pub fn of(request: &'a Parts) -> Option<Self> {
        let fields = header(request, "authorization")?.strip_prefix(ALGORITHM)?.strip_prefix(' ')?;
        let mut fields = fields.split(',').map(str::trim);
        Some(Self {
            access_key: fields.next()?.strip_prefix("Access=")?,
            signed_headers: fields.next()?.strip_prefix("SignedHeaders=")?,
            signature: fields.next()?.strip_prefix("Signature=")?,
        })
    }

    pub fn verify(&self, request: &Parts, body: &[u8], secret_key: &str, now: Timestamp) -> Result<(), String> {
        let date = header(request, "x-sdk-date").ok_or("x-sdk-date not found")?;
        let sent = DateTime::strptime("%Y%m%dT%H%M%SZ", date).and_then(|time| TimeZone::UTC.to_timestamp(time));
        if now.duration_since(sent.map_err(|_| "x-sdk-date is malformed")?).abs() > MAX_SKEW {
            return Err("signature expired".into());
        }
        let canonical = self.canonical_request(request, body)?;
        let mut mac = Hmac::<Sha256>::new_from_slice(secret_key.as_bytes()).expect("HMAC takes any key");
        mac.update(format!("{ALGORITHM}\n{date}\n{}", hex::encode(Sha256::digest(&canonical))).as_bytes());
        if hex::encode(mac.finalize().into_bytes()) != self.signature {
            return Err(format!("verify aksk signature fail, canonical_request: {}", canonical.replace('\n', "|")));
        }
        Ok(())
    }

    fn canonical_request(&self, request: &Parts, body: &[u8]) -> Result<String, String> {
        let mut path = decode(request.uri.path()).split('/').map(encode).collect::<Vec<_>>().join("/");
        if !path.ends_with('/') {
            path.push('/');
        }
        let mut pairs = query_pairs(request.uri.query().unwrap_or_default());
        pairs.sort();
        let query: Vec<_> = pairs.iter().map(|(key, value)| format!("{}={}", encode(key), encode(value))).collect();

        let names: Vec<_> = self.signed_headers.split(';').collect();
        if !names.contains(&"x-sdk-date") || !names.is_sorted() {
            return Err("SignedHeaders must be sorted and include x-sdk-date".into());
        }
        let mut headers = String::new();
        for name in &names {
            let value = header(request, name).ok_or(format!("signed header {name} not found"))?;
            headers += &format!("{name}:{}\n", value.trim());
        }
        let payload = match header(request, "x-sdk-content-sha256") {
            Some(word @ "UNSIGNED-PAYLOAD") if names.contains(&"x-sdk-content-sha256") && !body.is_empty() => {
                word.into()
            }
            _ => hex::encode(Sha256::digest(body)),
        };
        Ok([request.method.as_str(), &path, &query.join("&"), &headers, self.signed_headers, &payload].join("\n"))
    }
}

pub(crate) fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    str::from_utf8(request.headers.get(name)?.as_bytes()).ok()
}

/// Decodes a query as it is signed: unlike in a form, `+` is not a space.
pub(crate) fn query_pairs(query: &str) -> Vec<(String, String)> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(key, value)| (decode(key), decode(value))).collect()
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
