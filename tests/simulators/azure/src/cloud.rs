//! The national clouds and their regions.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Public,
    UsGovernment,
    China,
}

const ZONES: &[&str] = &["1", "2", "3"];

/// A cloud's first region is its default.
const REGIONS: [(Cloud, &str, &[&str]); 7] = [
    (Cloud::Public, "West Europe", ZONES),
    (Cloud::Public, "East US", ZONES),
    (Cloud::Public, "West Central US", &[]),
    (Cloud::UsGovernment, "USGov Virginia", ZONES),
    (Cloud::UsGovernment, "USGov Texas", &[]),
    (Cloud::China, "China North 3", ZONES),
    (Cloud::China, "China East 2", &[]),
];

fn location(display_name: &str) -> String {
    display_name.to_lowercase().replace(' ', "")
}

pub(crate) fn zones(wanted: &str) -> &'static [&'static str] {
    REGIONS.iter().find(|region| location(region.1) == wanted).map_or(&[], |region| region.2)
}

impl Cloud {
    /// The value of `cloud` in `azure.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Public => "AzurePublicCloud",
            Self::UsGovernment => "AzureUSGovernmentCloud",
            Self::China => "AzureChinaCloud",
        }
    }

    fn audiences(self) -> [&'static str; 2] {
        match self {
            Self::Public => ["https://management.core.windows.net", "https://management.azure.com"],
            Self::UsGovernment => ["https://management.core.usgovcloudapi.net", "https://management.usgovcloudapi.net"],
            Self::China => ["https://management.core.chinacloudapi.cn", "https://management.chinacloudapi.cn"],
        }
    }

    /// A scope that yields a token for this cloud's ARM.
    pub fn scope(self) -> String {
        format!("{}/.default", self.audiences()[0])
    }

    pub(crate) fn of_scope(scope: &str) -> Option<Self> {
        let audience = scope.strip_suffix("/.default")?;
        let audience = audience.strip_suffix('/').unwrap_or(audience);
        [Self::Public, Self::UsGovernment, Self::China].into_iter().find(|cloud| cloud.audiences().contains(&audience))
    }

    pub(crate) fn default_location(self) -> String {
        REGIONS.iter().find(|region| region.0 == self).map(|region| location(region.1)).unwrap_or_default()
    }

    pub(crate) fn compute_provider(self, id: &str) -> Value {
        let regions = || REGIONS.iter().filter(|region| region.0 == self);
        let locations: Vec<_> = regions().map(|region| region.1).collect();
        let zoned = regions().filter(|region| !region.2.is_empty());
        let mappings: Vec<_> = zoned.map(|(_, name, zones)| json!({"location": name, "zones": zones})).collect();
        json!({"id": id, "namespace": "Microsoft.Compute", "registrationState": "Registered", "resourceTypes": [
            {"resourceType": "availabilitySets", "locations": locations},
            {"resourceType": "virtualMachines", "locations": locations, "zoneMappings": mappings},
        ]})
    }
}
