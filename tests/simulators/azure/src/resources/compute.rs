//! Virtual machines and scale sets.

use serde_json::{Value, json};

use super::{addresses, network};
use crate::error::{Result, require};
use crate::id::{Kind, root};
use crate::json::{is, items, list, list_mut, merge, remove, text};
use crate::store::Store;

/// The NIC templates of a scale set's model or of one uniform instance.
pub(crate) fn templates(body: &Value) -> &[Value] {
    let properties = &body["properties"];
    let profile = properties.get("networkProfileConfiguration");
    items(&profile.unwrap_or(&properties["virtualMachineProfile"]["networkProfile"])["networkInterfaceConfigurations"])
}

pub(super) fn merged(old: &Value, mut sent: Value) -> Result<Value> {
    require!(sent["location"].is_string() || old["instanceId"].is_string(), "LocationRequired", "Give a location.");
    remove(&mut sent["properties"], "instanceView");
    if Kind::of(text(&old["id"])) == Kind::ScaleSetVm {
        remove(&mut sent["properties"], "networkProfile");
    }
    let mut body = old.clone();
    if sent["tags"].is_object() {
        remove(&mut body, "tags");
    }
    merge(&mut body, sent);
    Ok(body)
}

pub(super) fn check(store: &Store, old: &Value, body: &Value) -> Result {
    let id = text(&body["id"]);
    for template in templates(body) {
        let configurations = list(template, "ipConfigurations");
        let has_subnets = configurations.iter().all(|configuration| configuration["properties"]["subnet"].is_object());
        require!(!configurations.is_empty() && has_subnets, "InvalidParameter", "{id} lacks a subnet.");
        network::check_membership(store, template)?;
    }
    let names = |body: &Value| templates(body).iter().map(|template| template["name"].clone()).collect::<Vec<_>>();
    let keeps_nics = names(old).iter().all(|name| names(body).contains(name));
    require!(keeps_nics, "PropertyChangeNotAllowed", "The NICs of {id} cannot be removed or renamed.");
    if Kind::of(id) == Kind::Vm {
        for nic in items(&body["properties"]["networkProfile"]["networkInterfaces"]).iter().map(|nic| text(&nic["id"]))
        {
            require!(store.referrers(nic).all(|user| root(user) == root(id)), "NicInUse", "{nic} has another VM.");
            addresses::require_provisioned(store, nic)?;
        }
    }
    Ok(())
}

/// A uniform instance's NICs are read-only: their pools follow the instance.
pub(super) fn update_instance_nics(store: &mut Store, instance: &Value) {
    for template in templates(instance) {
        let id = format!("{}/networkInterfaces/{}", text(&instance["id"]), text(&template["name"]));
        let mut nic = store.find(&id).clone();
        for configuration in list_mut(&mut nic, "ipConfigurations") {
            let mut wanted = list(template, "ipConfigurations").iter();
            let wanted = wanted.find(|wanted| is(&wanted["name"], text(&configuration["name"])));
            let pools = wanted.map_or(&[][..], |wanted| list(wanted, "loadBalancerBackendAddressPools"));
            configuration["properties"]["loadBalancerBackendAddressPools"] = json!(pools);
        }
        if !nic.is_null() {
            store.commit(nic);
        }
    }
}
