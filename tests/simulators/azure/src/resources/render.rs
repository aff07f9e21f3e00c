//! A stored resource as a GET shows it.

use serde_json::{Value, json};

use super::references::{add_mirrors, each_part};
use super::security;
use crate::id::{self, Kind, root};
use crate::json::{is, list, text};
use crate::store::{Store, Stored, parts};

/// A resource or a child, with its ETag and mirrors.
pub(crate) fn resource(store: &Store, id: &str, with_instance_view: bool) -> Option<Value> {
    let stored = store.stored(&root(id))?;
    let mut body = stored.body.clone();
    let state = body["properties"]["provisioningState"].clone();
    if stored.kind != Kind::ResourceGroup {
        each_part(&mut body, |part| {
            part["etag"] = json!(stored.etag);
            part["properties"]["provisioningState"] = state.clone();
            add_mirrors(store, part);
            mirror_nics_as_addresses(part);
        });
    }
    match stored.kind {
        Kind::SecurityGroup => body["properties"]["defaultSecurityRules"] = security::default_rules(text(&body["id"])),
        Kind::Vm | Kind::ScaleSetVm if with_instance_view => body["properties"]["instanceView"] = instance_view(stored),
        _ => {}
    }
    if is(&body["id"], id) { Some(body) } else { parts(&body).find(|part| is(&part["id"], id)).cloned() }
}

/// A pool of NICs also lists its members as backend addresses that have no address.
fn mirror_nics_as_addresses(pool: &mut Value) {
    let entry = |member: &Value| {
        let name = id::segments(text(&member["id"])).into_iter().skip(3).step_by(2).collect::<Vec<_>>().join("_");
        json!({"name": name, "properties": {"networkInterfaceIPConfiguration": member}})
    };
    let entries: Vec<_> = list(pool, "backendIPConfigurations").iter().map(entry).collect();
    if !entries.is_empty() {
        pool["properties"]["loadBalancerBackendAddresses"] = json!(entries);
    }
}

pub(crate) fn instance_view(vm: &Stored) -> Value {
    let properties = &vm.body["properties"];
    let provisioning = text(&properties["provisioningState"]).to_lowercase();
    let mut statuses = vec![json!({
        "code": format!("ProvisioningState/{provisioning}"),
        "level": "Info",
        "displayStatus": format!("Provisioning {provisioning}"),
    })];
    statuses.extend(vm.power.code().map(
        |power| json!({"code": format!("PowerState/{power}"), "level": "Info", "displayStatus": format!("VM {power}")}),
    ));
    json!({
        "platformUpdateDomain": 0,
        "platformFaultDomain": vm.fault_domain,
        "computerName": properties["osProfile"]["computerName"],
        "statuses": statuses,
    })
}

/// Changes the case of the resource group in each ID, as ARM does from one answer to the next.
pub(crate) fn vary_case(value: &mut Value, random: &mut fastrand::Rng) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| vary_case(item, random)),
        Value::Object(object) => {
            for (field, value) in object {
                match value {
                    Value::String(id) if field == "id" => {
                        let mut segments: Vec<_> = id.splitn(6, '/').map(str::to_owned).collect();
                        match (segments.as_mut_slice(), random.u8(..3)) {
                            ([_, _, _, _, group, ..], 0) => group.make_ascii_uppercase(),
                            ([_, _, _, word, group, ..], 1) => {
                                word.make_ascii_lowercase();
                                group.make_ascii_lowercase();
                            }
                            _ => {}
                        }
                        *id = segments.join("/");
                    }
                    value => vary_case(value, random),
                }
            }
        }
        _ => {}
    }
}
