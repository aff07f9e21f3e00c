//! Uploaded and managed certificates.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::actions::Resource;
use super::balancers::Update;
use super::error::{Error, Result, check_name, is_domain, one_of, require};
use super::{Write, find, labels, render, set};
use crate::model::{Certificate, Issuance, Labels};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    name: String,
    r#type: Option<String>,
    labels: Option<Labels>,
    #[serde(default)]
    domain_names: Vec<String>,
    certificate: Option<String>,
    private_key: Option<String>,
}

pub(super) fn create(write: &mut Write) -> Result<Value> {
    let request: Create = write.body()?;
    let kind = request.r#type.as_deref().unwrap_or("uploaded");
    one_of("type", kind, &["uploaded", "managed"])?;
    let managed = kind == "managed";
    for (field, pem) in [("certificate", &request.certificate), ("private_key", &request.private_key)] {
        let fits = pem.as_ref().map_or(managed, |pem| !managed && pem.starts_with("-----BEGIN "));
        require(fits, field, "must be PEM for an uploaded certificate, and absent for a managed one")?;
    }
    require(managed != request.domain_names.is_empty(), "domain_names", "are needed for managed certificates alone")?;
    let valid = |name: &String| name.contains('.') && is_domain(name.strip_prefix("*.").unwrap_or(name));
    require(request.domain_names.iter().all(valid), "domain_names", "must be domain names")?;

    let certificate = Certificate {
        id: write.cloud.allocator.id(),
        name: request.name,
        domain_names: request.domain_names,
        issuance: managed.then_some(Issuance::Pending),
        labels: request.labels.unwrap_or_default(),
        created: Timestamp::now(),
    };
    let shown = store(write, &certificate)?;
    Ok(json!({"certificate": shown, "action": managed.then(|| issue(write, &certificate, "create_certificate"))}))
}

pub(super) fn update(write: &mut Write, id: &str) -> Result<Value> {
    let mut certificate = find(&write.cloud.certificates, id, "certificate")?.clone();
    let request: Update = write.body()?;
    set(&mut certificate.name, request.name);
    set(&mut certificate.labels, request.labels);
    Ok(json!({"certificate": store(write, &certificate)?}))
}

pub(super) fn retry(write: &mut Write, id: &str) -> Result<Value> {
    let mut certificate = find(&write.cloud.certificates, id, "certificate")?.clone();
    if !matches!(certificate.issuance, Some(Issuance::Failed { .. })) {
        return Err(Error::refused("unsupported_error", "only a failed issuance can be retried"));
    }
    certificate.issuance = Some(Issuance::Pending);
    store(write, &certificate)?;
    Ok(json!({"action": issue(write, &certificate, "issue_certificate")}))
}

pub(super) fn delete(write: &mut Write, id: &str) -> Result<()> {
    let id = find(&write.cloud.certificates, id, "certificate")?.id;
    write.actions.require_idle(Resource::Certificate(id))?;
    if write.cloud.balancers.values().any(|balancer| balancer.certificates().contains(&id)) {
        return Err(Error::refused("service_error", "certificate still in use"));
    }
    write.cloud.certificates.remove(&id);
    Ok(())
}

fn store(write: &mut Write, certificate: &Certificate) -> Result<Value> {
    let others = write.cloud.certificates.values().filter(|other| other.id != certificate.id);
    check_name(&certificate.name, others.map(|other| &other.name))?;
    labels::check(&certificate.labels)?;
    write.cloud.certificates.insert(certificate.id, certificate.clone());
    Ok(render::certificate(write.cloud, certificate))
}

fn issue(write: &mut Write, certificate: &Certificate, command: &str) -> Value {
    let hosted = |domain: &String| {
        let holds = |zone: &String| domain == zone || domain.ends_with(&format!(".{zone}"));
        write.cloud.dns_zones.as_ref().is_none_or(|zones| zones.iter().any(holds))
    };
    if !certificate.domain_names.iter().all(hosted) {
        write.failure = Some("dns_zone_not_found".into());
    }
    write.start_action(command, vec![Resource::Certificate(certificate.id)])
}
