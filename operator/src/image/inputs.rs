//! Reading the Secrets that an image's pod gets, and refusing what it must not get or could not use.

use std::sync::Arc;

use async_trait::async_trait;
use cloudseed_cluster::Kubeconfig;
use cloudseed_core::{
    finding::Finding,
    provider::{Call, CloudError, Credential, Provider},
    text::short_digest,
};
use cloudseed_crds::{
    CloudControllerConfig, Version,
    providers::stock::{RESERVED_NAMES, StockSpec},
};
use kube::{ResourceExt, api::DynamicObject};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{
    deployment,
    launch::{GCP_KEY, Launch, Setting},
};
use crate::{
    problem::{Problem, Reason},
    seed::Secrets,
    session::Controllers,
};

/// The Deployment that the config should have under `version`.
pub async fn wanted(
    config: &CloudControllerConfig,
    controllers: &Controllers,
    version: &Version,
    secrets: &mut Secrets,
) -> Result<DynamicObject, Problem> {
    let reference = &config.spec.kubeconfig_secret_ref;
    let kubeconfig = Kubeconfig::parse(secrets.text(&reference.name, &reference.key).await?.expose_secret());
    let server = kubeconfig.map_err(|why| Problem::new(Reason::InvalidKubeconfig, why))?.server;
    if let Some(file) = config.spec.provider.azure.as_ref().map(|azure| &azure.config_secret_ref)
        && cloudseed_azure::uses_workload_identity(secrets.text(&file.name, &file.key).await?.expose_secret())
    {
        let message = "an image's pod gets no token of the seed, so it cannot use workload identity; set \
                       aadClientSecret instead, or pin a logic version";
        return Err(Problem::new(Reason::InvalidCloudConfig, message));
    }
    let launch =
        Launch::new(config, controllers, version, &server).map_err(|why| Problem::new(Reason::InvalidSpec, why))?;
    let digest = secrets_digest(config, &launch, secrets).await?;
    Ok(deployment::build(config, version, &launch, &digest))
}

/// One digest over all, so that the kubeconfig's key keeps a weak password from being guessed through it.
async fn secrets_digest(
    config: &CloudControllerConfig,
    launch: &Launch,
    secrets: &mut Secrets,
) -> Result<String, Problem> {
    // The pod gets the bytes as they are, without the tidying that cloudseed does for itself.
    let untidy = |secret: &str, key: &str, what: &str| {
        let message = format!("key {key:?} of Secret {secret} has {what}, which the image would not ignore; remove it");
        Err(Problem::new(Reason::InvalidCloudConfig, message))
    };
    let mut parts = vec![config.uid().unwrap_or_default().into_bytes()];
    for mount in &launch.mounts {
        for (key, _) in &mount.files {
            secrets.text(&mount.secret, key).await.map_err(|problem| match mount.hint {
                "" => problem,
                hint => Problem::new(problem.reason, format!("{hint}: {}", problem.message)),
            })?;
            let bytes = secrets.bytes(&mount.secret, key);
            // YAML allows the mark, and INI and JSON do not.
            if mount.name != "kubeconfig" && bytes.starts_with("\u{feff}".as_bytes()) {
                return untidy(&mount.secret, key, "a byte order mark");
            }
            parts.push(bytes.to_vec());
        }
    }
    for setting in launch.env.values() {
        let Setting::Secret(source) = setting else { continue };
        let text = secrets.text(&source.secret, &source.key).await?;
        let bytes = secrets.bytes(&source.secret, &source.key);
        if bytes != text.expose_secret().as_bytes() {
            return untidy(&source.secret, &source.key, "a line break, space or byte order mark around its value");
        }
        parts.push(bytes.to_vec());
    }
    Ok(short_digest(parts))
}

/// A cloud that only its image talks to.
struct StockCloud;

#[async_trait]
impl Provider for StockCloud {
    fn credentials(&self) -> Vec<Credential> {
        Vec::new()
    }

    async fn verify(&self, _: &Call) -> Result<Vec<Finding>, CloudError> {
        Ok(Vec::new())
    }
}

/// Checks what can be checked of a stock cloud's settings without a version.
pub async fn stock_provider(spec: &StockSpec, secrets: &mut Secrets) -> Result<Arc<dyn Provider>, Problem> {
    if RESERVED_NAMES.contains(&spec.name.as_str()) {
        let message = format!("provider.stock.name cannot be {}; name a cloud that has no field of its own", spec.name);
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    if let Some(file) = &spec.config_secret_ref {
        let text = secrets.text(&file.name, &file.key).await?;
        if spec.name == "gcp" && !uses_the_key_file(text.expose_secret()) {
            let message = "the cloud config must set token-url = nil, or the image would log in as the seed's machine";
            return Err(Problem::new(Reason::InvalidCloudConfig, message));
        }
    }
    if let Some(secret) = spec.credentials_secret_ref.as_ref().filter(|_| spec.name == "gcp")
        && !is_service_account(secrets.text(&secret.name, GCP_KEY).await?.expose_secret())
    {
        let message = format!(
            "key {GCP_KEY:?} of Secret {} is not a JSON key of type service_account; was it base64-encoded twice?",
            secret.name
        );
        return Err(Problem::new(Reason::InvalidCloudConfig, message));
    }
    Ok(Arc::new(StockCloud))
}

/// Google's other kinds of credentials can name a file, a URL or a program. Go reads JSON keys in any case.
pub(super) fn is_service_account(text: &str) -> bool {
    let Ok(Value::Object(fields)) = serde_json::from_str(text) else { return false };
    let mut types = fields.iter().filter(|(key, _)| key.eq_ignore_ascii_case("type")).peekable();
    types.peek().is_some() && types.all(|(_, value)| value == "service_account")
}

/// Whether a GCE cloud config sets `token-url`, and wherever it does, to `nil`.
pub(super) fn uses_the_key_file(config: &str) -> bool {
    let lines = config.split(['\n', '\r']).filter_map(|line| line.split([';', '#']).next());
    // Go matches names by Unicode's case folding, under which the Kelvin sign is a k.
    let mut settings = lines.filter(|line| line.to_lowercase().replace('_', "-").contains("token-url")).peekable();
    let is_nil = |line: &str| line.split_once('=').is_some_and(|(_, value)| value.trim().trim_matches('"') == "nil");
    settings.peek().is_some() && settings.all(is_nil)
}
