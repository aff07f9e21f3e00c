//! Health monitors.

use serde_json::{Value, json};

use super::{
    ApiError, Call, NO_CONTENT, Reply, Result, Version, balancer,
    error::ensure,
    input::{Input, set},
    listing::{Filters, elb_page},
    pool, references,
};
use crate::{Cloud, Monitor, Pool};

const COMMON: &str =
    "name admin_state_up type delay timeout max_retries monitor_port url_path expected_codes domain_name http_method";
const ONLY_V3: &str = "max_retries_down";

pub(super) fn route(cloud: &mut Cloud, call: &Call, version: Version, path: &[&str]) -> Reply {
    match (call.method, path) {
        ("GET", []) => {
            let filters =
                Filters { fields: "id name type delay timeout max_retries monitor_port url_path", applied: "" };
            let items = all(cloud).map(|(pool, monitor)| render(cloud, pool, monitor));
            elb_page(call, version, "healthmonitors", filters, items)
        }
        ("POST", []) => create(cloud, call, version),
        ("GET", [id]) => {
            let (pool, monitor) = find(cloud, id)?;
            Ok((200, json!({"healthmonitor": render(cloud, pool, monitor)})))
        }
        ("PUT", [id]) => update(cloud, call, version, id),
        ("DELETE", [id]) => {
            let pool = pool::writable(cloud, &find(cloud, id)?.0.id)?;
            pool::save(cloud, Pool { monitor: None, ..pool });
            NO_CONTENT
        }
        _ => Err(ApiError::unknown_route()),
    }
}

fn all(cloud: &Cloud) -> impl Iterator<Item = (&Pool, &Monitor)> {
    cloud.pools.values().filter_map(|pool| Some((pool, pool.monitor.as_ref()?)))
}

fn find<'a>(cloud: &'a Cloud, id: &str) -> Result<(&'a Pool, &'a Monitor)> {
    all(cloud).find(|(_, monitor)| monitor.id == id).ok_or_else(|| ApiError::not_found("Healthmonitor", id))
}

fn create(cloud: &mut Cloud, call: &Call, version: Version) -> Reply {
    let required = "pool_id! type! delay! timeout! max_retries!";
    let known = [required, COMMON, version.pick("tenant_id", "project_id"), version.pick("", ONLY_V3)];
    let input = Input::wrapped(call.body, "healthmonitor", &known)?;
    let pool = pool::writable(cloud, input.required_id("pool_id")?)?;
    if pool.monitor.is_some() {
        return Err(ApiError::conflict(format!("Pool {} already has a health monitor", pool.id)));
    }
    let monitor = Monitor { id: cloud.new_id(), enabled: true, max_retries_down: 3, ..Monitor::default() };
    save(cloud, pool, monitor, input, 201)
}

fn update(cloud: &mut Cloud, call: &Call, version: Version, id: &str) -> Reply {
    let (pool, monitor) = find(cloud, id)?;
    let input = Input::wrapped(call.body, "healthmonitor", &[COMMON, version.pick("", ONLY_V3)])?;
    let dedicated = balancer::writable(cloud, &pool.balancer_id)?.dedicated;
    if !dedicated && pool.protocol == "UDP" && input.get("type").is_some() {
        return Err(ApiError::new(400, "ELB.9899", "the type of a UDP health monitor cannot be updated"));
    }
    let (pool, monitor) = (pool.clone(), monitor.clone());
    save(cloud, pool, monitor, input, 200)
}

fn save(cloud: &mut Cloud, pool: Pool, mut monitor: Monitor, input: Input, status: u16) -> Reply {
    let kinds = match (pool.protocol.as_str(), balancer::writable(cloud, &pool.balancer_id)?.dedicated) {
        ("UDP", _) => "UDP_CONNECT",
        (_, true) => "TCP HTTP HTTPS",
        (_, false) => "TCP HTTP",
    };
    set(&mut monitor.kind, input.choice("type", kinds)?);
    set(&mut monitor.name, input.text("name", 255)?);
    set(&mut monitor.enabled, input.flag("admin_state_up")?);
    set(&mut monitor.delay, input.number("delay", 1..=50)?);
    set(&mut monitor.timeout, input.number("timeout", 1..=50)?);
    set(&mut monitor.max_retries, input.number("max_retries", 1..=10)?);
    set(&mut monitor.max_retries_down, input.number("max_retries_down", 1..=10)?);
    set(&mut monitor.expected_codes, input.text("expected_codes", 64)?.map(str::to_owned));
    if input.mentions("monitor_port") {
        monitor.port = input.number("monitor_port", 1..=u16::MAX)?;
    }
    if let Some(path) = input.text("url_path", 80)? {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-/.%?#&=_;~!()*[]@$^:',+".contains(c);
        ensure(path.starts_with('/') && path.chars().all(allowed), "'url_path' is not a path")?;
        monitor.url_path = Some(path.into());
    }
    if monitor.kind.starts_with("HTTP") {
        monitor.url_path.get_or_insert("/".into());
        monitor.expected_codes.get_or_insert("200".into());
    }
    let reply = json!({"healthmonitor": render(cloud, &pool, &monitor)});
    pool::save(cloud, Pool { monitor: Some(monitor), ..pool });
    Ok((status, reply))
}

fn render(cloud: &Cloud, pool: &Pool, monitor: &Monitor) -> Value {
    json!({
        "id": monitor.id, "name": monitor.name, "project_id": cloud.project_id, "admin_state_up": monitor.enabled,
        "pools": references([&pool.id]), "type": monitor.kind, "delay": monitor.delay, "timeout": monitor.timeout,
        "max_retries": monitor.max_retries, "max_retries_down": monitor.max_retries_down,
        "monitor_port": monitor.port, "url_path": monitor.url_path, "expected_codes": monitor.expected_codes,
        "domain_name": null, "http_method": monitor.kind.starts_with("HTTP").then_some("GET"),
    })
}
