//! Network security groups.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::error::{Result, require};
use crate::json::{default_to, items, list_mut, remove, spell, text, within};
use crate::settings::Quotas;

/// The common ones. A region or a part may follow after a dot.
const SERVICE_TAGS: &str = "Internet VirtualNetwork AzureLoadBalancer AzureCloud AzureFrontDoor AzureTrafficManager \
    AzureMonitor AzureDevOps AzureActiveDirectory AzureContainerRegistry AzureKeyVault ApiManagement AppService \
    EventHub GatewayManager LogicApps ServiceBus Sql Storage";

pub(super) fn check(quotas: &Quotas, body: &mut Value) -> Result {
    remove(&mut body["properties"], "defaultSecurityRules");
    let rules = list_mut(body, "securityRules");
    let limit = quotas.security_rules;
    require!(rules.len() <= limit, "SecurityRuleCountLimitReached", "A group has at most {limit} rules.");
    let mut priorities = BTreeSet::new();
    let mut totals = [0, 0];
    for rule in rules {
        let (name, rule) = (text(&rule["name"]).to_owned(), &mut rule["properties"]);
        let is_known = spell(&mut rule["protocol"], &["Tcp", "Udp", "Icmp", "Esp", "Ah", "*"])
            && spell(&mut rule["access"], &["Allow", "Deny"])
            && spell(&mut rule["direction"], &["Inbound", "Outbound"]);
        require!(is_known, "InvalidRequestFormat", "{name} has an unknown protocol, access or direction.");
        require!(within(&rule["priority"], 100, 4096), "SecurityRuleInvalidPriority", "{name}: 100 to 4096.");
        let is_alone = priorities.insert((rule["direction"].to_string(), rule["priority"].as_u64()));
        require!(is_alone, "SecurityRuleConflict", "{name} has the priority and direction of another rule.");
        require!(text(&rule["description"]).len() <= 140, "SecurityRuleDescriptionTooLong", "{name}: at most 140.");
        let mut families = BTreeSet::new();
        for (side, total) in ["source", "destination"].into_iter().zip(&mut totals) {
            default_to(rule, json!({format!("{side}PortRanges"): [], format!("{side}AddressPrefixes"): []}));
            check_ports(&name, rule, side)?;
            let ranges = address_ranges(&name, rule, side)?;
            *total += ranges.len();
            families.extend(ranges.iter().map(|range| range.addr().is_ipv6()));
        }
        require!(families.len() < 2, "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies", "{name}.");
    }
    let limit = quotas.security_addresses;
    require!(totals.iter().all(|total| *total <= limit), "SecurityRuleAddressesLimitReached", "At most {limit}.");
    Ok(())
}

/// The values of a field that has a singular and a plural form, and whether the plural was used.
fn either<'a>(name: &str, rule: &'a Value, singular: &str, plural: &str) -> Result<(Vec<&'a str>, bool)> {
    let (one, many) = (text(&rule[singular]), items(&rule[plural]));
    let is_single = one.is_empty() || many.is_empty();
    require!(is_single, "SecurityRuleParameterContainsBothSingleAndList", "{name} has {singular} and {plural}.");
    Ok(if one.is_empty() { (many.iter().map(text).collect(), true) } else { (vec![one], false) })
}

fn check_ports(name: &str, rule: &Value, side: &str) -> Result {
    let (ports, is_plural) = either(name, rule, &format!("{side}PortRange"), &format!("{side}PortRanges"))?;
    require!(!ports.is_empty(), "SecurityRuleParametersMissing", "{name} has no {side} port.");
    let mut ranges = Vec::new();
    for port in ports.into_iter().filter(|port| is_plural || *port != "*") {
        let (low, high) = port.split_once('-').unwrap_or((port, port));
        let range = low.parse::<u16>().ok().zip(high.parse::<u16>().ok()).filter(|(low, high)| low <= high);
        require!(range.is_some(), "SecurityRuleInvalidPortRange", "{name}: '{port}' is not a port range.");
        ranges.extend(range);
    }
    ranges.sort();
    let is_apart = ranges.windows(2).all(|pair| pair[0].1 < pair[1].0);
    require!(is_apart, "OverlappingPortRangesNotPermittedInSecurityRule", "{name} lists a port twice.");
    Ok(())
}

fn address_ranges(name: &str, rule: &Value, side: &str) -> Result<Vec<IpNet>> {
    let (values, is_plural) = either(name, rule, &format!("{side}AddressPrefix"), &format!("{side}AddressPrefixes"))?;
    let has_groups = !items(&rule[format!("{side}ApplicationSecurityGroups")]).is_empty();
    require!(values.is_empty() == has_groups, "SecurityRuleParametersMissing", "{name} needs one kind of {side}.");
    let mut ranges = Vec::new();
    for value in values {
        let stem = value.split('.').next().unwrap_or_default();
        if value == "*" || SERVICE_TAGS.split(' ').any(|tag| tag.eq_ignore_ascii_case(stem)) {
            require!(!is_plural, "SecurityRuleParameterContainsUnsupportedValue", "{name}: '{value}' in a list.");
            continue;
        }
        let range = value.parse::<IpNet>().ok().or_else(|| value.parse::<IpAddr>().ok().map(IpNet::from));
        let range = range.filter(|range| *range == range.trunc());
        require!(range.is_some(), "SecurityRuleInvalidAddressPrefix", "{name}: '{value}' is not a prefix or a tag.");
        ranges.extend(range);
    }
    ranges.sort();
    let is_apart = ranges.windows(2).all(|pair| !pair[0].contains(&pair[1]));
    require!(is_apart, "OverlappingSubnetsNotPermittedInSecurityRule", "{name} has {side} prefixes that overlap.");
    Ok(ranges)
}

pub(super) fn default_rules(group: &str) -> Value {
    let rules = [
        ("AllowVnetInBound", 65000, "Inbound", "Allow", "VirtualNetwork", "VirtualNetwork"),
        ("AllowAzureLoadBalancerInBound", 65001, "Inbound", "Allow", "AzureLoadBalancer", "*"),
        ("DenyAllInBound", 65500, "Inbound", "Deny", "*", "*"),
        ("AllowVnetOutBound", 65000, "Outbound", "Allow", "VirtualNetwork", "VirtualNetwork"),
        ("AllowInternetOutBound", 65001, "Outbound", "Allow", "*", "Internet"),
        ("DenyAllOutBound", 65500, "Outbound", "Deny", "*", "*"),
    ];
    Value::from_iter(rules.map(|(name, priority, direction, access, source, destination)| {
        json!({"name": name, "id": format!("{group}/defaultSecurityRules/{name}"), "properties": {
            "priority": priority, "direction": direction, "access": access, "protocol": "*",
            "sourceAddressPrefix": source, "destinationAddressPrefix": destination,
            "sourcePortRange": "*", "destinationPortRange": "*",
        }})
    }))
}
