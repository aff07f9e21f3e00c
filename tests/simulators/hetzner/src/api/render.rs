//! Resources as the API shows them.

use std::net::{IpAddr, Ipv4Addr};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::catalog::{self, INCLUDED_TRAFFIC};
use super::targets;
use crate::model::{Certificate, Cloud, Issuance, LoadBalancer, Network, PrimaryIp, Server, Target};

pub fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

fn default_ptr(ip: Ipv4Addr) -> String {
    let [first, second, third, fourth] = ip.octets();
    format!("static.{fourth}.{third}.{second}.{first}.clients.your-server.de")
}

pub fn server(cloud: &Cloud, server: &Server) -> Value {
    let ipv4 =
        server.ipv4.map(|ip| json!({"id": server.id * 10 + 4, "ip": ip, "blocked": false, "dns_ptr": default_ptr(ip)}));
    let ipv6 = server
        .ipv6
        .map(|ip| json!({"id": server.id * 10 + 6, "ip": format!("{ip}/64"), "blocked": false, "dns_ptr": []}));
    let private_net = server.private_net.iter().map(|private| {
        let [_, second, third, fourth] = private.ip.octets();
        let mac_address = format!("86:00:00:{second:02x}:{third:02x}:{fourth:02x}");
        json!({"network": private.network, "ip": private.ip, "alias_ips": private.alias_ips, "mac_address": mac_address})
    });
    let is_this = |target: &Target| matches!(target, Target::Server { id, .. } if *id == server.id);
    let balancers = cloud.balancers.values().filter(|balancer| balancer.targets.iter().any(is_this));
    let image = json!({
        "id": 161_547_269, "type": "system", "status": "available", "name": "ubuntu-24.04",
        "description": "Ubuntu 24.04", "architecture": catalog::architecture(&server.server_type),
        "image_size": null, "disk_size": 5, "created": "2024-04-25T13:26:27+00:00", "created_from": null,
        "bound_to": null, "os_flavor": "ubuntu", "os_version": "24.04", "rapid_deploy": true,
        "protection": {"delete": false}, "deprecation": null, "deleted": null, "labels": {},
    });
    json!({
        "id": server.id, "name": server.name, "status": server.status, "created": time(server.created),
        "labels": server.labels, "location": catalog::location(&server.location),
        "server_type": catalog::server_type(&server.server_type), "image": image,
        "public_net": {"ipv4": ipv4, "ipv6": ipv6, "floating_ips": [], "firewalls": []},
        "private_net": private_net.collect::<Value>(),
        "load_balancers": balancers.map(|balancer| balancer.id).collect::<Value>(),
        "iso": null, "rescue_enabled": false, "locked": false, "backup_window": null, "placement_group": null,
        "included_traffic": INCLUDED_TRAFFIC, "ingoing_traffic": 0, "outgoing_traffic": 0,
        "primary_disk_size": 40, "protection": {"delete": false, "rebuild": false}, "volumes": [],
    })
}

pub fn network(cloud: &Cloud, network: &Network) -> Value {
    let subnets = network.subnets.iter().map(|subnet| {
        json!({
            "type": if subnet.vswitch_id.is_some() { "vswitch" } else { "cloud" }, "ip_range": subnet.ip_range,
            "network_zone": subnet.network_zone, "gateway": network.gateway(), "vswitch_id": subnet.vswitch_id,
        })
    });
    let servers = cloud.servers.values().filter(|server| server.ip_in(network.id).is_some());
    let attached =
        |balancer: &&LoadBalancer| balancer.private_net.as_ref().is_some_and(|private| private.network == network.id);
    json!({
        "id": network.id, "name": network.name, "created": time(network.created), "labels": network.labels,
        "ip_range": network.ip_range, "subnets": subnets.collect::<Value>(), "routes": network.routes,
        "servers": servers.map(|server| server.id).collect::<Value>(),
        "load_balancers": cloud.balancers.values().filter(attached).map(|balancer| balancer.id).collect::<Value>(),
        "protection": {"delete": false}, "expose_routes_to_vswitch": false,
    })
}

pub fn balancer(cloud: &Cloud, balancer: &LoadBalancer) -> Value {
    let private_net = balancer.private_net.iter().filter(|_| !balancer.attaching);
    let ipv4_ptr = balancer.ipv4_ptr.clone().unwrap_or_else(|| default_ptr(balancer.ipv4));
    json!({
        "id": balancer.id, "name": balancer.name, "created": time(balancer.created), "labels": balancer.labels,
        "location": catalog::location(&balancer.location), "algorithm": {"type": balancer.algorithm},
        "load_balancer_type": catalog::balancer_type(cloud.type_of(balancer)),
        "public_net": {
            "enabled": balancer.public_interface,
            "ipv4": {"ip": balancer.ipv4, "dns_ptr": ipv4_ptr},
            "ipv6": {"ip": balancer.ipv6, "dns_ptr": balancer.ipv6_ptr},
        },
        "private_net": private_net.map(|private| json!({"network": private.network, "ip": private.ip})).collect::<Value>(),
        "services": balancer.services,
        "targets": balancer.targets.iter().map(|item| target(cloud, balancer, item)).collect::<Value>(),
        "protection": {"delete": balancer.delete_protection},
        "included_traffic": INCLUDED_TRAFFIC, "ingoing_traffic": 0, "outgoing_traffic": 0,
    })
}

fn target(cloud: &Cloud, balancer: &LoadBalancer, target: &Target) -> Value {
    let health = |healthy: bool| {
        let status = if healthy { "healthy" } else { "unhealthy" };
        balancer
            .services
            .iter()
            .map(|service| json!({"listen_port": service.listen_port, "status": status}))
            .collect::<Value>()
    };
    let server = |id: u64| {
        let health = health(cloud.servers.get(&id).is_some_and(|server| server.status == "running"));
        json!({"type": "server", "server": {"id": id}, "use_private_ip": target.is_private(), "health_status": health})
    };
    match target {
        Target::Server { id, .. } => server(*id),
        Target::Ip(ip) => json!({"type": "ip", "ip": {"ip": ip}, "health_status": health(true)}),
        Target::LabelSelector { selector, use_private_ip } => json!({
            "type": "label_selector", "label_selector": {"selector": selector}, "use_private_ip": use_private_ip,
            "targets": targets::selected(cloud, selector).into_iter().map(server).collect::<Value>(),
        }),
    }
}

pub fn certificate_type(certificate: &Certificate) -> &'static str {
    if certificate.issuance.is_some() { "managed" } else { "uploaded" }
}

pub fn certificate(cloud: &Cloud, certificate: &Certificate) -> Value {
    let status = certificate.issuance.as_ref().map(|issuance| match issuance {
        Issuance::Pending => json!({"issuance": "pending", "renewal": "unavailable", "error": null}),
        Issuance::Completed => json!({"issuance": "completed", "renewal": "scheduled", "error": null}),
        Issuance::Failed { code } => {
            json!({"issuance": "failed", "renewal": "unavailable", "error": {"code": code, "message": "Issuance failed"}})
        }
    });
    let issued = matches!(certificate.issuance, None | Some(Issuance::Completed));
    let fingerprint =
        certificate.id.to_be_bytes().repeat(4).iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>();
    let users = cloud.balancers.values().filter(|balancer| balancer.certificates().contains(&certificate.id));
    json!({
        "id": certificate.id, "name": certificate.name, "created": time(certificate.created),
        "labels": certificate.labels, "type": certificate_type(certificate), "status": status,
        "domain_names": certificate.domain_names,
        "certificate": issued.then_some("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
        "fingerprint": issued.then(|| fingerprint.join(":")),
        "not_valid_before": issued.then(|| time(certificate.created)),
        "not_valid_after": issued.then(|| time(certificate.created + SignedDuration::from_hours(90 * 24))),
        "used_by": users.map(|balancer| json!({"id": balancer.id, "type": "load_balancer"})).collect::<Value>(),
    })
}

pub fn primary_ip(primary: &PrimaryIp) -> Value {
    let (family, ip) = match primary.ip {
        IpAddr::V4(ip) => ("ipv4", ip.to_string()),
        IpAddr::V6(ip) => ("ipv6", format!("{ip}/64")),
    };
    json!({
        "id": primary.id, "name": format!("primary-ip-{}", primary.id), "created": time(primary.created), "labels": {},
        "type": family, "ip": ip, "location": catalog::location(&primary.location), "assignee_id": primary.assignee,
        "assignee_type": if primary.assignee.is_some() { "load_balancer" } else { "unassigned" },
        "auto_delete": primary.auto_delete, "blocked": false, "dns_ptr": [], "protection": {"delete": false},
    })
}
