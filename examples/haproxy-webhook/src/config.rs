//! HAProxy's configuration, as a function of the balancers.
//!
//! Names are made of addresses and port numbers. Users' text appears only through [`word`].

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use crate::{
    Options,
    haproxy::{HEALTH_FILE, SOCKET},
    model::{Affinity, Balancers, Family, Port, Spec},
};

pub fn render(balancers: &Balancers, options: &Options) -> String {
    let mut text = format!(
        "global
  maxconn {}
  no strict-limits
  stats socket unix@{SOCKET} mode 600 level admin expose-fd listeners
  server-state-file {HEALTH_FILE}

defaults
  mode tcp
  load-server-state-from-file global
  timeout connect 3s
  timeout check 3s
  timeout client 1h
  timeout server 1h
  retries 3
  option redispatch 1
  default-server check inter 2s fastinter 500ms fall 2 rise 2
",
        options.max_connections
    );
    for balancer in balancers.values().flat_map(|cluster| cluster.values()) {
        for ip in &balancer.addresses {
            for port in &balancer.spec.ports {
                text.push_str(&format!("\n{}\n", section(&balancer.spec, *ip, port, options).join("\n  ")));
            }
        }
    }
    text
}

/// A backend in the address pool would lead back into HAProxy, and past another balancer's source ranges.
pub fn is_allowed_backend(ip: IpAddr, options: &Options) -> bool {
    options.backend_network.iter().any(|network| network.contains(&ip))
        && !options.address_pool.iter().any(|pool| pool.contains(&ip))
        && !ip.is_unspecified()
}

fn section(spec: &Spec, ip: IpAddr, port: &Port, options: &Options) -> Vec<String> {
    let parameter = |name| spec.parameters.get(name).map(String::as_str);
    let owner: String = [&*spec.tenant, &spec.namespace, &spec.name].join("/").chars().take(200).collect();
    let mut lines = vec![
        format!("listen lb_{ip}_{}", port.port),
        format!("description {}", word(&owner)),
        format!("bind {}", SocketAddr::new(ip, port.port.get())),
    ];
    match (spec.session_affinity, parameter("algorithm")) {
        (Affinity::ClientIP, _) => lines.extend(["balance source".to_owned(), "hash-type consistent".to_owned()]),
        (Affinity::None, Some("leastconn")) => lines.push("balance leastconn".to_owned()),
        (Affinity::None, _) => lines.push("balance roundrobin".to_owned()),
    }
    if !spec.source_ranges.is_empty() {
        lines.extend(spec.source_ranges.iter().map(|range| format!("acl admitted src {}", range.trunc())));
        lines.push("tcp-request connection reject unless admitted".to_owned());
    }
    let check_path = spec.health_check_node_port.map(|_| "/healthz").or(parameter("health-check-path"));
    if let Some(path) = check_path {
        lines.extend(["option httpchk".to_owned(), format!("http-check send meth GET uri {}", word(path))]);
    }
    let proxy_protocol = match parameter("proxy-protocol") {
        Some("v1") => " send-proxy",
        Some(_) => " send-proxy-v2",
        None => "",
    };
    let Some(node_port) = port.node_port else { return lines };
    // Naming a port also keeps the PROXY header out of the check, which kube-proxy would not understand.
    let check = spec.health_check_node_port.map(|port| format!(" port {port}")).unwrap_or_default();
    let check_port = spec.health_check_node_port.unwrap_or(node_port);
    let backends = spec.backends.iter().map(|backend| backend.ip);
    let backends = backends.filter(|b| Family::of(*b) == Family::of(ip) && is_allowed_backend(*b, options));
    // The saved health of a server includes its ports, so other ports need another name.
    lines.extend(backends.collect::<BTreeSet<_>>().into_iter().map(|backend| {
        let address = SocketAddr::new(backend, node_port.get());
        format!("server {backend}_{node_port}_{check_port} {address}{check}{proxy_protocol}")
    }));
    lines
}

/// Any text as one word that HAProxy reads literally.
fn word(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'-' | b'.' => char::from(byte).to_string(),
        // HAProxy keeps words as C strings, and prints them on one line.
        _ if byte.is_ascii_control() => "_".to_owned(),
        _ => format!("\\x{byte:02x}"),
    };
    text.bytes().map(escape).collect()
}
