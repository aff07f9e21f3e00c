//! Members, one by one and in v3's batches.

use serde_json::{Value, json};

use super::{
    ApiError, Call, NO_CONTENT, Reply, Result, Version, balancer,
    error::ensure,
    input::{Input, set},
    listing::{Filters, elb_page},
    pool,
};
use crate::{Cloud, Member, Pool};

const CREATE: &str = "address! protocol_port! name weight";
const UPDATE: &str = "name weight admin_state_up";
const UPDATE_V3: &str = "protocol_port availability_zone";
const FILTERS_V2: &str = "id name address protocol_port weight subnet_id";
const FILTERS_V3: &str = "id name address protocol_port weight subnet_cidr_id operating_status";
const MAX_BATCH: usize = 200;

pub(super) fn route(cloud: &mut Cloud, call: &Call, version: Version, pool_id: &str, path: &[&str]) -> Reply {
    let write = match (call.method, path, version) {
        ("GET", [], _) => {
            let pool = pool::find(cloud, pool_id)?;
            let items = pool.members.iter().map(|member| render(cloud, version, pool, member));
            let filters = Filters { fields: version.pick(FILTERS_V2, FILTERS_V3), applied: "" };
            return elb_page(call, version, "members", filters, items);
        }
        ("GET", [id], _) => {
            let pool = pool::find(cloud, pool_id)?;
            return Ok((200, json!({"member": render(cloud, version, pool, &pool.members[position(pool, id)?])})));
        }
        ("POST", [], _) => create,
        ("PUT", [_], _) => update,
        ("DELETE", [_], _) => delete,
        ("POST", ["batch-add" | "batch-update" | "batch-delete"], Version::V3) => batch,
        _ => return Err(ApiError::unknown_route()),
    };
    let mut pool = pool::writable(cloud, pool_id)?;
    let reply = write(cloud, call, version, &mut pool, path.first().unwrap_or(&""))?;
    pool::save(cloud, pool);
    Ok(reply)
}

pub(super) fn list_all(cloud: &Cloud, call: &Call) -> Reply {
    let wanted = |pool: &&Pool| call.allows("pool_id", &pool.id) && call.allows("loadbalancer_id", &pool.balancer_id);
    let items = cloud.pools.values().filter(wanted).flat_map(|pool| {
        pool.members.iter().map(move |member| {
            let mut rendered = render(cloud, Version::V3, pool, member);
            rendered["pool_id"] = json!(pool.id);
            rendered["loadbalancer_id"] = json!(pool.balancer_id);
            rendered
        })
    });
    elb_page(call, Version::V3, "members", Filters { fields: FILTERS_V3, applied: "pool_id loadbalancer_id" }, items)
}

fn position(pool: &Pool, id: &str) -> Result<usize> {
    pool.members.iter().position(|member| member.id == id).ok_or_else(|| ApiError::not_found("Member", id))
}

fn create(cloud: &mut Cloud, call: &Call, version: Version, pool: &mut Pool, _: &str) -> Reply {
    let own = version.pick("subnet_id! tenant_id", "subnet_cidr_id project_id availability_zone");
    let input = Input::wrapped(call.body, "member", &[CREATE, "admin_state_up", own])?;
    match add(cloud, version, pool, input)? {
        (member, true) => Ok((201, json!({"member": render(cloud, version, pool, &member)}))),
        (Member { address, port, .. }, false) => Err(ApiError::conflict(format!(
            "Member with address {address} and protocol_port {port} is already in the pool"
        ))),
    }
}

/// The member at the address and port, and whether it is new.
fn add(cloud: &mut Cloud, version: Version, pool: &mut Pool, input: Input) -> Result<(Member, bool)> {
    let id = cloud.new_id();
    let balancer = balancer::writable(cloud, &pool.balancer_id)?;
    let address = input.address("address")?.ok_or_else(|| ApiError::invalid("'address' is required"))?;
    let subnet_id = input.id(version.pick("subnet_id", "subnet_cidr_id"))?;
    let server = subnet_id.and_then(|subnet_id| cloud.server_at(subnet_id, address));
    if let Some(subnet_id) = subnet_id {
        let subnet = balancer::subnet(cloud, subnet_id)?;
        ensure(subnet.vpc_id == balancer.vpc_id, "the member's subnet is not in the balancer's VPC")?;
        ensure(subnet.cidr.contains(&address), format_args!("{address} is outside the subnet {subnet_id}"))?;
        let primary = server.is_some_and(|server| server.address() == address);
        ensure(balancer.dedicated || primary, format_args!("{address} is not the address of a primary NIC"))?;
    } else {
        ensure(
            version == Version::V3 && balancer.ip_target_enable,
            "a member without a subnet needs ip_target_enable",
        )?;
        let carrier_grade = matches!(address.octets(), [100, 64..128, ..]);
        ensure(address.is_private() || carrier_grade, format_args!("{address} is not a private address"))?;
    }
    let (subnet_id, server_id) = (subnet_id.map(str::to_owned), server.map(|server| server.id.clone()));
    let mut member = Member { id, name: String::new(), address, port: 0, subnet_id, server_id, weight: 1 };
    apply(&mut member, input)?;
    if let Some(existing) = twin(pool, &member) {
        return Ok((existing.clone(), false));
    }
    if pool.members.len() >= cloud.quotas.members_per_pool {
        return Err(ApiError::over_quota("members_per_pool"));
    }
    pool.members.push(member.clone());
    Ok((member, true))
}

fn twin<'a>(pool: &'a Pool, member: &Member) -> Option<&'a Member> {
    pool.members
        .iter()
        .find(|other| (other.address, other.port) == (member.address, member.port) && other.id != member.id)
}

fn apply(member: &mut Member, input: Input) -> Result<()> {
    set(&mut member.name, input.text("name", 255)?);
    set(&mut member.weight, input.number("weight", 0..=100)?);
    set(&mut member.port, input.number("protocol_port", 1..=u16::MAX)?);
    Ok(())
}

fn update(cloud: &mut Cloud, call: &Call, version: Version, pool: &mut Pool, id: &str) -> Reply {
    let member = change(pool, id, Input::wrapped(call.body, "member", &[UPDATE, version.pick("", UPDATE_V3)])?)?;
    Ok((200, json!({"member": render(cloud, version, pool, &member)})))
}

fn change(pool: &mut Pool, id: &str, input: Input) -> Result<Member> {
    let index = position(pool, id)?;
    apply(&mut pool.members[index], input)?;
    match twin(pool, &pool.members[index]) {
        Some(other) => Err(ApiError::conflict(format!("Member {} has the same address and protocol_port", other.id))),
        None => Ok(pool.members[index].clone()),
    }
}

fn delete(_: &mut Cloud, _: &Call, _: Version, pool: &mut Pool, id: &str) -> Reply {
    let index = position(pool, id)?;
    pool::check_unprotected(pool)?;
    pool.members.remove(index);
    NO_CONTENT
}

/// One bad entry fails the whole batch; one that is already present or gone does not.
fn batch(cloud: &mut Cloud, call: &Call, version: Version, pool: &mut Pool, action: &str) -> Reply {
    let entries = Input::new(call.body, &["members!"])?.list("members")?;
    ensure((1..=MAX_BATCH).contains(&entries.len()), format_args!("a batch holds 1 to {MAX_BATCH} members"))?;
    let mut results = Vec::new();
    for entry in entries {
        let (member, done) = match action {
            "batch-add" => {
                add(cloud, version, pool, Input::new(entry, &[CREATE, "subnet_cidr_id availability_zone"])?)?
            }
            "batch-update" => {
                let input = Input::new(entry, &["id!", UPDATE, UPDATE_V3])?;
                (change(pool, input.required_id("id")?, input)?, true)
            }
            _ => {
                results.push(remove(pool, Input::new(entry, &["id address protocol_port"])?)?);
                continue;
            }
        };
        let mut result = render(cloud, version, pool, &member);
        result["ret_status"] = json!(if done { "successful" } else { "existed" });
        results.push(result);
    }
    Ok((if action == "batch-add" { 201 } else { 200 }, json!({"members": results})))
}

fn remove(pool: &mut Pool, input: Input) -> Result<Value> {
    pool::check_unprotected(pool)?;
    let id = input.id("id")?;
    let index = match (id, input.address("address")?, input.number("protocol_port", 1..=u16::MAX)?) {
        (Some(id), None, None) => position(pool, id).ok(),
        (None, Some(address), Some(port)) => pool.members.iter().position(|m| (m.address, m.port) == (address, port)),
        _ => return Err(ApiError::invalid("name a member by id, or by address and protocol_port")),
    };
    Ok(match index {
        Some(index) => json!({"id": pool.members.remove(index).id, "ret_status": "successful"}),
        None => json!({"id": id, "ret_status": "not found"}),
    })
}

fn render(cloud: &Cloud, version: Version, pool: &Pool, member: &Member) -> Value {
    let server = member.server_id.as_ref().map(|id| cloud.servers.get(id));
    let health = match server {
        _ if !pool.monitor.as_ref().is_some_and(|monitor| monitor.enabled) => "NO_MONITOR",
        Some(server) if server.is_none_or(|server| server.status != "ACTIVE") => "OFFLINE",
        _ => "ONLINE",
    };
    version.fields(
        json!({
            "id": member.id, "name": member.name, "project_id": cloud.project_id, "address": member.address,
            "protocol_port": member.port, "weight": member.weight, "operating_status": health,
            "admin_state_up": server.is_none_or(|server| server.is_some()),
        }),
        json!({"tenant_id": cloud.project_id, "subnet_id": member.subnet_id}),
        json!({
            "subnet_cidr_id": member.subnet_id, "ip_version": "v4", "instance_id": member.server_id,
            "member_type": if member.subnet_id.is_some() { "instance" } else { "ip" },
        }),
    )
}
