//! One listener for each TCP port. Only what the settings ask for is compared and sent.

use std::collections::BTreeSet;

use cloudseed_core::{finding::reason::INVALID_SERVICE, model::Protocol, safety::Effect, text::some_of};
use serde_json::{Value, json};

use super::{Draft, certificates::Certificates, without_nulls};
use crate::{
    annotations::{PREFIX, Settings},
    api::{Balancer, BalancerType, HealthCheck, HealthCheckHttp, Listener, ListenerHttp, Write},
    reason,
};

impl Draft<'_> {
    pub(super) fn first_listeners(&mut self, kind: &BalancerType, certificates: &Certificates) -> Vec<Listener> {
        let wanted = self.wanted_listeners(certificates);
        self.fitting(wanted, kind.max_services, kind)
    }

    pub(super) fn plan_listeners(&mut self, balancer: &Balancer, kind: &BalancerType, certificates: &Certificates) {
        let tcp_ports = self.service.ports.iter().filter(|port| port.protocol == Protocol::Tcp);
        let ports: BTreeSet<u16> = tcp_ports.map(|port| port.port).collect();
        let mut room = kind.max_services;
        for port in balancer.services.iter().map(|listener| listener.listen_port) {
            let write = Write::action(balancer, "delete_service", json!({"listen_port": port})).done_if("not_found");
            if ports.contains(&port) || !self.change(Effect::Remove, format!("remove listener {port}"), write) {
                room = room.saturating_sub(1);
            }
        }
        let mut new = Vec::new();
        for mut wanted in self.wanted_listeners(certificates) {
            let Some(current) = balancer.services.iter().find(|it| it.listen_port == wanted.listen_port) else {
                new.push(wanted);
                continue;
            };
            // The stock CCM sends https as it is. Where the API has kept that, it is right.
            let kept = current.health_check.as_ref().and_then(|check| check.protocol.as_deref()) == Some("https");
            if let Some(check) =
                wanted.health_check.as_mut().filter(|_| kept && check_protocol(self.settings) == "https")
            {
                (check.protocol, check.http) = (Some("https".to_owned()), Some(self.settings.check_http.clone()));
            }
            let (body, mut changes) = (without_nulls(json!(wanted)), Vec::new());
            differences("", &body, &json!(current), &mut changes);
            if !changes.is_empty() {
                let action = format!("change listener {}: {}", wanted.listen_port, changes.join(", "));
                self.change(Effect::Harmless, action, Write::action(balancer, "update_service", body));
            }
        }
        for listener in self.fitting(new, room, kind) {
            let Listener { listen_port, protocol, destination_port, .. } = &listener;
            let action = format!("add listener {listen_port} ({protocol}) to node port {destination_port}");
            self.change(
                Effect::Harmless,
                action,
                Write::action(balancer, "add_service", without_nulls(json!(listener))),
            );
        }
    }

    fn fitting(&mut self, mut listeners: Vec<Listener>, room: usize, kind: &BalancerType) -> Vec<Listener> {
        if listeners.len() > room {
            let message = format!(
                "type {} takes {} ports, which leaves out {}; choose a larger one with {PREFIX}type",
                kind.name,
                kind.max_services,
                some_of(listeners.drain(room..).map(|listener| listener.listen_port), 8),
            );
            self.report(reason::MAX_SERVICES_REACHED, message);
        }
        listeners
    }

    fn wanted_listeners(&mut self, certificates: &Certificates) -> Vec<Listener> {
        let (settings, ports) = (self.settings, &self.service.ports);
        let (tcp, others): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.protocol == Protocol::Tcp);
        if !others.is_empty() {
            let ports = some_of(others.iter().map(|port| format!("{}/{}", port.port, port.protocol.as_str())), 8);
            let message = format!("Hetzner load balancers carry only TCP, which leaves out {ports}");
            self.report(reason::UNSUPPORTED_PROTOCOL, message);
        }
        let unreachable: Vec<u16> = tcp.iter().filter(|port| port.node_port.is_none()).map(|port| port.port).collect();
        if !unreachable.is_empty() {
            let ports = some_of(unreachable, 8);
            let message =
                format!("port {ports} has no node port to send to; set allocateLoadBalancerNodePorts to true");
            self.report(INVALID_SERVICE, message);
        }
        self.report_idle_annotations();
        let listener = |listen_port, destination_port| Listener {
            listen_port,
            destination_port,
            protocol: settings.protocol().to_owned(),
            proxyprotocol: settings.proxy_protocol,
            http: match settings.protocol() {
                "https" => Some(ListenerHttp { certificates: certificates.ids.clone(), ..settings.http.clone() }),
                "http" => Some(ListenerHttp { redirect_http: None, ..settings.http.clone() }),
                _ => None,
            },
            health_check: Some(health_check(settings, destination_port)),
        };
        let wanted = tcp.into_iter().filter(|_| certificates.usable);
        wanted.filter_map(|port| Some(listener(port.port, port.node_port?))).collect()
    }

    fn report_idle_annotations(&mut self) {
        let settings = self.settings;
        let http = ListenerHttp { redirect_http: None, sticky_sessions: None, ..settings.http.clone() };
        let needs_http = http != ListenerHttp::default() || settings.http.sticky_sessions == Some(true);
        let needs_https = settings.certificates.is_some()
            || settings.managed == Some(true)
            || settings.http.redirect_http == Some(true);
        let idle = [
            (needs_http && settings.protocol() == "tcp", "the session and idle timeout", "protocol to http or https"),
            (needs_https && settings.protocol() != "https", "the certificate and redirect", "protocol to https"),
            (
                settings.check_http != HealthCheckHttp::default() && check_protocol(settings) == "tcp",
                "the HTTP health check",
                "health-check-protocol to http or https",
            ),
        ];
        for (_, which, remedy) in idle.into_iter().filter(|(applies, ..)| *applies) {
            let message = format!("{which} annotations have no effect; remove them, or set {PREFIX}{remedy}");
            self.report(reason::INEFFECTIVE_ANNOTATION, message);
        }
    }
}

/// As in the stock CCM, the check follows the listener's protocol only once it is configured at all.
fn check_protocol(settings: &Settings) -> &'static str {
    let configured = settings.check != HealthCheck::default();
    settings.check_protocol.unwrap_or(if configured { settings.protocol() } else { "tcp" })
}

fn health_check(settings: &Settings, node_port: u16) -> HealthCheck {
    let is_http = check_protocol(settings) != "tcp";
    // The API has no protocol https. An HTTPS listener ends TLS itself, so only a check that asks for it uses TLS.
    let tls = settings.check_http.tls.or((settings.check_protocol == Some("https")).then_some(true));
    HealthCheck {
        protocol: Some(if is_http { "http" } else { "tcp" }.to_owned()),
        port: settings.check.port.or(Some(node_port.into())),
        http: is_http.then(|| HealthCheckHttp { tls, ..settings.check_http.clone() }),
        ..settings.check.clone()
    }
}

/// Names each field of `wanted` that `current` does not have. The order of a list means nothing.
fn differences(path: &str, wanted: &Value, current: &Value, found: &mut Vec<String>) {
    match (wanted, current) {
        (Value::Object(fields), _) => {
            for (name, value) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                differences(&path, value, current.get(name).unwrap_or(&Value::Null), found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.iter().all(|x| b.contains(x)) && b.iter().all(|x| a.contains(x)) => {}
        _ if wanted == current => {}
        (_, Value::Null) => found.push(format!("{path} to {wanted}")),
        _ => found.push(format!("{path} from {current} to {wanted}")),
    }
}
