//! ECS: servers, their interfaces and their security groups.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::{ApiError, Call, Reply, Result, error::ensure, input::Input};
use crate::{Cloud, Nic, Server};

pub(super) fn route(cloud: &mut Cloud, call: &Call, path: &[&str]) -> Reply {
    match (call.method, path) {
        ("GET", ["cloudservers", "detail"]) => list(cloud, call),
        ("GET", ["cloudservers", id]) => Ok((200, json!({"server": render(cloud, find(cloud, id)?)}))),
        ("GET", ["cloudservers", id, "os-interface"]) => {
            let interfaces: Vec<_> = find(cloud, id)?.nics.iter().map(render_interface).collect();
            Ok((200, json!({"interfaceAttachments": interfaces})))
        }
        ("POST", ["servers", id, "action"]) => act(cloud, call, id),
        _ => Err(ApiError::unknown_route()),
    }
}

fn find<'a>(cloud: &'a Cloud, id: &str) -> Result<&'a Server> {
    cloud.servers.get(id).ok_or_else(|| ApiError::new(404, "Ecs.0114", format!("Instance[{id}] could not be found.")))
}

fn list(cloud: &Cloud, call: &Call) -> Reply {
    call.check_parameters(&["offset name ip ip_eq status flavor server_id"])?;
    let name = call.parameter("name").map(Regex::new).transpose().map_err(|_| ApiError::invalid("bad name filter"))?;
    let has_address =
        |server: &Server, test: &dyn Fn(String) -> bool| server.nics.iter().any(|nic| test(nic.address.to_string()));
    let wanted = |server: &&Server| match call.parameter("server_id") {
        // IDs override every other filter.
        Some(ids) => ids.split(',').any(|id| id == server.id),
        None => {
            name.as_ref().is_none_or(|name| name.is_match(&server.name))
                && call.parameter("ip").is_none_or(|part| has_address(server, &|address| address.contains(part)))
                && call.parameter("ip_eq").is_none_or(|exact| has_address(server, &|address| address == exact))
                && call.parameter("status").map_or(server.status != "DELETED", |status| status == server.status)
                && call.allows("flavor", &server.flavor_id)
        }
    };
    let mut servers: Vec<_> = cloud.servers.values().filter(wanted).collect();
    let after_marker = call.start(&mut servers, |server| &server.id)?;
    let limit = call.number("limit", 1000)?.filter(|limit| *limit > 0).unwrap_or(25);
    // `offset` counts pages from 1, not items.
    let earlier_pages = call.number("offset", i32::MAX as usize)?.unwrap_or(1).saturating_sub(1);
    let start = if call.parameter("marker").is_some() { after_marker } else { earlier_pages * limit };
    let mut page: Vec<_> = servers.iter().skip(start).take(limit).map(|server| render(cloud, server)).collect();

    let asked_for = call.parameter("server_id").into_iter().flat_map(|ids| ids.split(','));
    page.extend(asked_for.filter_map(|id| {
        let missing = find(cloud, id).err()?;
        Some(json!({
            "id": id, "name": null, "status": null, "addresses": null,
            "fault": {"code": 404, "message": missing.message},
        }))
    }));
    Ok((200, json!({"count": servers.len(), "servers": page})))
}

fn act(cloud: &mut Cloud, call: &Call, id: &str) -> Reply {
    let mut server = find(cloud, id)?.clone();
    let input = Input::new(call.body, &["addSecurityGroup removeSecurityGroup"])?;
    let (group, add) = match (input.object("addSecurityGroup", "name!")?, input.object("removeSecurityGroup", "name!")?)
    {
        (Some(group), None) => (group, true),
        (None, Some(group)) => (group, false),
        _ => return Err(ApiError::invalid("expected exactly one action")),
    };
    let wanted = group.required_id("name")?;
    let group = cloud.security_groups.iter().find(|(id, name)| *id == wanted || *name == wanted);
    let (group_id, _) =
        group.ok_or_else(|| ApiError::new(404, "Ecs.0005", format!("Security group {wanted} not found")))?;
    if add {
        ensure(server.security_groups.insert(group_id.clone()), "the server already has the security group")?;
    } else if !server.security_groups.remove(group_id) {
        return Err(ApiError::new(
            404,
            "Ecs.0005",
            format!("Security group {wanted} is not associated with the server"),
        ));
    }
    cloud.servers.insert(server.id.clone(), server);
    Ok((202, Value::Null))
}

fn render(cloud: &Cloud, server: &Server) -> Value {
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for (index, nic) in server.nics.iter().enumerate() {
        let mut add = |address: String, version: &str, kind: &str| {
            addresses.entry(&nic.subnet.vpc_id).or_default().push(json!({
                "addr": address, "version": version, "primary": index == 0, "OS-EXT-IPS:type": kind,
                "OS-EXT-IPS:port_id": nic.port_id, "OS-EXT-IPS-MAC:mac_addr": mac_address(nic),
            }));
        };
        add(nic.address.to_string(), "4", "fixed");
        if let Some(address) = nic.ipv6_address {
            add(address.to_string(), "6", "fixed");
        }
        if let Some(eip) = cloud.eip_on(&nic.port_id) {
            add(eip.address.to_string(), "4", "floating");
        }
    }
    let groups = server.security_groups.iter().map(|id| json!({"id": id, "name": cloud.security_groups.get(id)}));
    json!({
        "id": server.id, "name": server.name, "status": server.status, "tenant_id": cloud.project_id,
        "flavor": {"id": server.flavor_id, "name": server.flavor_name, "vcpus": "2", "ram": "4096", "disk": "0"},
        "accessIPv4": server.access_ipv4, "accessIPv6": "", "addresses": addresses,
        "OS-EXT-AZ:availability_zone": server.zone, "security_groups": groups.collect::<Value>(),
        "metadata": {"vpc_id": server.nics.first().map(|nic| &nic.subnet.vpc_id)},
        "enterprise_project_id": "0", "tags": [], "fault": null,
    })
}

fn render_interface(nic: &Nic) -> Value {
    let mut fixed_ips = vec![json!({"ip_address": nic.address, "subnet_id": nic.subnet.id})];
    // An IPv6 subnet has an ID of its own, which is no use to an IPv4 member.
    let ipv6_subnet_id = nic.subnet.id.replacen("-8", "-9", 1);
    fixed_ips.extend(nic.ipv6_address.map(|address| json!({"ip_address": address, "subnet_id": ipv6_subnet_id})));
    json!({
        "port_id": nic.port_id, "port_state": nic.port_state, "net_id": nic.subnet.network_id,
        "mac_addr": mac_address(nic), "fixed_ips": fixed_ips,
    })
}

fn mac_address(nic: &Nic) -> String {
    let [_, a, b, c] = nic.address.octets();
    format!("fa:16:3e:{a:02x}:{b:02x}:{c:02x}")
}
