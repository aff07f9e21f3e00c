//! A small signing client. Targets must be given in canonical form: encoded, with a sorted query.

use hmac::{Hmac, KeyInit, Mac};
use huawei_simulator::{Key, Project, Simulator};
use serde_json::Value;
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub key: Key,
    endpoint: String,
    project_id: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

pub async fn start() -> (Simulator, Project, Client) {
    let simulator = Simulator::start().await;
    let project = simulator.project();
    // Without roots the client is quick to build, and plain HTTP needs none.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).user_agent("strictness").build().unwrap();
    let client =
        Client { http, key: project.key().clone(), endpoint: simulator.endpoint(), project_id: project.id().into() };
    (simulator, project, client)
}

pub async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), poll).await.expect("the condition to hold");
}

impl Client {
    pub fn with_key(&self, key: Key) -> Self {
        Self { key, ..self.clone() }
    }

    pub fn sign(&self, method: &str, target: &str, body: &Value) -> reqwest::Request {
        let target = target.replace("{p}", &self.project_id);
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let date = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let digest = |text: &str| hex::encode(Sha256::digest(text));
        let headers = format!("x-project-id:{}\nx-sdk-date:{date}\n\nx-project-id;x-sdk-date", self.project_id);
        let canonical = format!("{method}\n{path}/\n{query}\n{headers}\n{}", digest(&body));
        let mut mac = Hmac::<Sha256>::new_from_slice(self.key.secret_key.as_bytes()).unwrap();
        mac.update(format!("SDK-HMAC-SHA256\n{date}\n{}", digest(&canonical)).as_bytes());
        let authorization = format!(
            "SDK-HMAC-SHA256 Access={}, SignedHeaders=x-project-id;x-sdk-date, Signature={}",
            self.key.access_key,
            hex::encode(mac.finalize().into_bytes())
        );
        self.http
            .request(method.parse().unwrap(), format!("{}{target}", self.endpoint))
            .header("authorization", authorization)
            .header("content-type", "application/json")
            .header("x-project-id", &self.project_id)
            .header("x-sdk-date", date)
            .body(body)
            .build()
            .unwrap()
    }

    pub async fn send(&self, request: reqwest::Request) -> reqwest::Result<Reply> {
        let response = self.http.execute(request).await?;
        let (status, text) = (response.status().as_u16(), response.text().await?);
        Ok(Reply { status, body: serde_json::from_str(&text).unwrap_or(text.into()) })
    }

    pub async fn call(&self, method: &str, target: &str, body: Value) -> Reply {
        self.send(self.sign(method, target, &body)).await.unwrap()
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.call("GET", target, Value::Null).await
    }

    pub async fn delete(&self, target: &str) -> Reply {
        self.call("DELETE", target, Value::Null).await
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{} {}", self.status, self.body);
        self.body
    }

    /// One text field of each item of a listing.
    #[track_caller]
    pub fn column(self, plural: &str, field: &str) -> Vec<String> {
        self.ok()[plural].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        assert!(self.status == status && self.body.to_string().contains(cause), "{} {}", self.status, self.body);
    }
}
