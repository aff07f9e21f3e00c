//! Virtual machines of each kind, for tests to add, stop and remove.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::environment::Environment;
use crate::id::{Kind, key};
use crate::json::{list, list_mut, merge, text};
use crate::resources::compute::templates;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Starting,
    Running,
    Stopping,
    Stopped,
    Deallocating,
    Deallocated,
    /// The instance view has no power state.
    Unknown,
}

impl Power {
    pub(crate) fn code(self) -> Option<String> {
        (self != Self::Unknown).then(|| format!("{self:?}").to_lowercase())
    }
}

/// A VM to add.
#[derive(Clone, Debug, Default)]
pub struct VmSpec {
    /// Empty for a uniform instance.
    name: String,
    scale_set: Option<String>,
    instance_id: Option<u32>,
    computer_name: Option<String>,
    nic_name: Option<String>,
    nic_group: Option<String>,
    subnet: Option<String>,
    size: Option<String>,
    zone: Option<String>,
    fault_domain: u8,
    dual_stack: bool,
    public_ip: bool,
}

impl VmSpec {
    pub fn standard(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The next instance of a uniform scale set, which is created if need be.
    pub fn uniform(scale_set: &str) -> Self {
        Self { scale_set: Some(scale_set.into()), ..Self::default() }
    }

    /// A member of a flexible scale set, which is created if need be.
    pub fn flexible(scale_set: &str, name: &str) -> Self {
        Self { name: name.into(), ..Self::uniform(scale_set) }
    }

    /// For a uniform instance.
    pub fn instance_id(self, instance_id: u32) -> Self {
        Self { instance_id: Some(instance_id), ..self }
    }

    pub fn computer_name(self, name: &str) -> Self {
        Self { computer_name: Some(name.into()), ..self }
    }

    /// `{vm}` stands for the VM's name, and the default is `{vm}-nic`. Not for uniform instances.
    pub fn nic_name(self, name: &str) -> Self {
        Self { nic_name: Some(name.into()), ..self }
    }

    /// Keeps the NIC and its public IPs in another existing resource group. Not for uniform instances.
    pub fn nic_group(self, resource_group: &str) -> Self {
        Self { nic_group: Some(resource_group.into()), ..self }
    }

    pub fn subnet(self, id: &str) -> Self {
        Self { subnet: Some(id.into()), ..self }
    }

    pub fn size(self, size: &str) -> Self {
        Self { size: Some(size.into()), ..self }
    }

    pub fn zone(self, zone: &str) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    pub fn fault_domain(self, fault_domain: u8) -> Self {
        Self { fault_domain, ..self }
    }

    /// In a uniform set, the first instance decides this, and the subnet, for all.
    pub fn dual_stack(self) -> Self {
        Self { dual_stack: true, ..self }
    }

    /// One for each family.
    pub fn public_ip(self) -> Self {
        Self { public_ip: true, ..self }
    }

    fn vm_size(&self) -> &str {
        self.size.as_deref().unwrap_or("Standard_D2s_v3")
    }
}

/// A VM that was added.
#[derive(Clone, Debug)]
pub struct Vm {
    pub id: String,
    pub name: String,
    /// The computer name in lower case, which a kubelet would register.
    pub node_name: String,
    /// As stock writes it, with the resource group in lower case.
    pub provider_id: String,
    pub nic_id: String,
    pub private_ip: IpAddr,
    pub private_ipv6: Option<IpAddr>,
    pub public_ip: Option<IpAddr>,
    pub public_ipv6: Option<IpAddr>,
}

const UNIFORM_NIC: &str = "primary";

fn base36(number: u32) -> String {
    (0..6).rev().filter_map(|place| char::from_digit(number / 36u32.pow(place) % 36, 36)).collect()
}

impl Environment {
    /// Adds a running VM. A member of a scale set joins the pools of the set's model.
    pub fn add_vm(&self, spec: VmSpec) -> Vm {
        let set = spec.scale_set.as_deref().map(|name| self.ensure_scale_set(name, &spec));
        let mut body = json!({"zones": spec.zone.as_ref().map(|zone| [zone]), "properties": {
            "hardwareProfile": {"vmSize": spec.vm_size()},
            "osProfile": {"computerName": spec.computer_name.as_ref().unwrap_or(&spec.name)},
        }});
        let (id, nic_id) = match &set {
            Some(set) if spec.name.is_empty() => self.add_instance(set, &spec, body),
            _ => {
                let network = self.nic_environment(&spec);
                let name = spec.nic_name.as_deref().unwrap_or("{vm}-nic").replace("{vm}", &spec.name);
                let (id, nic_id) = (self.id(Kind::Vm, &spec.name), network.id(Kind::Nic, &name));
                assert!(self.get(&id).is_none(), "{id} exists already");
                let mut nic = self.nic_template(&spec);
                let model = set.iter().flat_map(templates).flat_map(|template| list(template, "ipConfigurations"));
                for (own, model) in list_mut(&mut nic, "ipConfigurations").iter_mut().zip(model) {
                    let pools = "loadBalancerBackendAddressPools";
                    own["properties"][pools] = model["properties"][pools].clone();
                }
                self.add_nic(&nic_id, nic, &spec, |part| {
                    network.id(Kind::PublicIp, &format!("{}-{part}-pip", spec.name))
                });
                let links = json!({
                    "networkProfile": {"networkInterfaces": [{"id": nic_id, "properties": {"primary": true}}]},
                    "virtualMachineScaleSet": set.as_ref().map(|set| json!({"id": set["id"]})),
                });
                merge(&mut body["properties"], links);
                self.put(&id, body);
                (id, nic_id)
            }
        };
        self.describe(&id, nic_id, spec.fault_domain)
    }

    fn nic_environment(&self, spec: &VmSpec) -> Self {
        Self { resource_group: spec.nic_group.as_ref().unwrap_or(&self.resource_group).clone(), ..self.clone() }
    }

    fn nic_template(&self, spec: &VmSpec) -> Value {
        let subnet = spec.subnet.clone().unwrap_or_else(|| self.subnet_id(Self::SUBNET));
        let families = ["IPv4", "IPv6"].into_iter().take(1 + usize::from(spec.dual_stack));
        let configurations = Value::from_iter(families.map(|family| {
            let properties =
                json!({"primary": family == "IPv4", "privateIPAddressVersion": family, "subnet": {"id": subnet}});
            json!({"name": key(family), "properties": properties})
        }));
        json!({"name": UNIFORM_NIC, "properties": {"primary": true, "enableIPForwarding": true, "ipConfigurations": configurations}})
    }

    fn ensure_scale_set(&self, name: &str, spec: &VmSpec) -> Value {
        let mode = if spec.name.is_empty() { "Uniform" } else { "Flexible" };
        let set = self.find(Kind::ScaleSet, name).unwrap_or_else(|| {
            let body = json!({"sku": {"name": spec.vm_size(), "tier": "Standard"}, "properties": {
                "orchestrationMode": mode,
                "upgradePolicy": {"mode": "Manual"},
                "virtualMachineProfile": {
                    "osProfile": {"computerNamePrefix": name},
                    "networkProfile": {"networkInterfaceConfigurations": [self.nic_template(spec)]},
                },
            }});
            self.put(&self.id(Kind::ScaleSet, name), body)
        });
        assert_eq!(set["properties"]["orchestrationMode"], mode, "{name} is of the other kind");
        set
    }

    fn add_instance(&self, set: &Value, spec: &VmSpec, mut body: Value) -> (String, String) {
        let number = {
            let mut state = self.shared.lock();
            let next = state.instance_ids.entry(key(text(&set["id"]))).or_default();
            let number = spec.instance_id.unwrap_or(*next);
            *next = (*next).max(number + 1);
            number
        };
        let id = format!("{}/virtualMachines/{number}", text(&set["id"]));
        assert!(self.get(&id).is_none(), "{id} exists already");
        let template = templates(set).first().expect("the scale set has a network profile");
        let nic_id = format!("{id}/networkInterfaces/{}", text(&template["name"]));
        let public_ip_id = |part: &str| format!("{nic_id}/ipConfigurations/{part}/publicIPAddresses/public");
        self.add_nic(&nic_id, template.clone(), spec, public_ip_id);
        let prefix = text(&set["properties"]["virtualMachineProfile"]["osProfile"]["computerNamePrefix"]);
        let computer_name = spec.computer_name.clone().unwrap_or_else(|| format!("{prefix}{}", base36(number)));
        let own = json!({"instanceId": number.to_string(), "sku": {"name": spec.vm_size(), "tier": "Standard"}, "properties": {
            "latestModelApplied": true,
            "osProfile": {"computerName": computer_name},
            "networkProfile": {"networkInterfaces": [{"id": nic_id}]},
            "networkProfileConfiguration": {"networkInterfaceConfigurations": [template]},
        }});
        merge(&mut body, own);
        self.put(&id, body);
        (id, nic_id)
    }

    fn add_nic(&self, id: &str, mut nic: Value, spec: &VmSpec, public_ip_id: impl Fn(&str) -> String) {
        for configuration in list_mut(&mut nic, "ipConfigurations").iter_mut().filter(|_| spec.public_ip) {
            let id = public_ip_id(text(&configuration["name"]));
            let family = &configuration["properties"]["privateIPAddressVersion"];
            let properties = json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": family});
            self.put(&id, json!({"sku": {"name": "Standard"}, "properties": properties}));
            configuration["properties"]["publicIPAddress"] = json!({"id": id});
        }
        self.put(id, nic);
    }

    fn describe(&self, id: &str, nic_id: String, fault_domain: u8) -> Vm {
        let store = &mut self.shared.lock().store;
        store.stored_mut(id).expect("it was just added").fault_domain = fault_domain;
        let (vm, configurations) = (store.find(id), list(store.find(&nic_id), "ipConfigurations"));
        let private = |at: usize| text(&configurations.get(at)?["properties"]["privateIPAddress"]).parse().ok();
        let public = |at: usize| {
            let address = store.find(configurations.get(at)?["properties"]["publicIPAddress"]["id"].as_str()?);
            text(&address["properties"]["ipAddress"]).parse().ok()
        };
        let group = format!("/resourceGroups/{}/", self.resource_group);
        let lower_group = format!("/resourceGroups/{}/", key(&self.resource_group));
        Vm {
            id: id.into(),
            name: text(&vm["name"]).into(),
            node_name: key(text(&vm["properties"]["osProfile"]["computerName"])),
            provider_id: format!("azure://{}", id.replacen(&group, &lower_group, 1)),
            private_ip: private(0).expect("a NIC has an address"),
            private_ipv6: private(1),
            public_ip: public(0),
            public_ipv6: public(1),
            nic_id,
        }
    }

    /// Removes a VM with its NIC and public IPs. [`delete`](Self::delete) leaves a plain VM's NIC behind.
    pub fn remove_vm(&self, vm: &Vm) {
        let nic = self.get(&vm.nic_id).unwrap_or_default();
        self.delete(&vm.id);
        self.delete(&vm.nic_id);
        for configuration in list(&nic, "ipConfigurations") {
            if let Some(id) = configuration["properties"]["publicIPAddress"]["id"].as_str() {
                self.delete(id);
            }
        }
    }

    pub fn set_power(&self, vm: &Vm, power: Power) {
        self.shared.lock().store.stored_mut(&vm.id).expect("the VM exists").power = power;
    }

    pub fn deallocate(&self, vm: &Vm) {
        self.set_power(vm, Power::Deallocated);
    }
}
