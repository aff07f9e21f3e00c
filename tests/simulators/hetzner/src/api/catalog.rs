//! What Hetzner offers: locations and types.

use serde::Serialize;
use serde_json::{Value, json};

use super::render::time;
use crate::model::LoadBalancerType;

pub const INCLUDED_TRAFFIC: u64 = 20 << 40;

#[derive(Clone, Copy, Serialize)]
pub struct Location<'a> {
    pub id: u64,
    pub name: &'a str,
    pub network_zone: &'a str,
    description: &'a str,
    city: &'a str,
    country: &'a str,
    latitude: f64,
    longitude: f64,
}

const fn site(id: u64, [name, network_zone, city, country]: [&str; 4], latitude: f64, longitude: f64) -> Location<'_> {
    Location { id, name, network_zone, description: city, city, country, latitude, longitude }
}

pub static LOCATIONS: [Location; 6] = [
    site(1, ["fsn1", "eu-central", "Falkenstein", "DE"], 50.476, 12.370),
    site(2, ["nbg1", "eu-central", "Nuremberg", "DE"], 49.452, 11.077),
    site(3, ["hel1", "eu-central", "Helsinki", "FI"], 60.170, 24.938),
    site(4, ["ash", "us-east", "Ashburn, VA", "US"], 39.046, -77.487),
    site(5, ["hil", "us-west", "Hillsboro, OR", "US"], 45.542, -122.952),
    site(6, ["sin", "ap-southeast", "Singapore", "SG"], 1.283, 103.833),
];

/// A test may put a resource in a location that is not listed, as Hetzner may open one.
pub fn location(name: &str) -> Location<'_> {
    let listed = LOCATIONS.iter().find(|location| location.name == name);
    listed.copied().unwrap_or(Location { id: 99, name, ..LOCATIONS[0] })
}

pub struct ServerType {
    pub id: u64,
    pub name: &'static str,
}

pub static SERVER_TYPES: [ServerType; 3] =
    [ServerType { id: 45, name: "cax11" }, ServerType { id: 109, name: "cpx22" }, ServerType { id: 114, name: "cx23" }];

fn prices() -> Value {
    let price = |net: &str| json!({"net": net, "gross": net});
    let in_location = |location: &Location| {
        json!({
            "location": location.name, "included_traffic": INCLUDED_TRAFFIC, "price_hourly": price("0.0088"),
            "price_monthly": price("5.3900"), "price_per_tb_traffic": price("1.0000"),
        })
    };
    LOCATIONS.iter().map(in_location).collect()
}

pub fn architecture(server_type: &str) -> &'static str {
    if server_type.starts_with("cax") { "arm" } else { "x86" }
}

pub fn server_type(name: &str) -> Value {
    let locations =
        LOCATIONS.iter().map(|location| json!({"id": location.id, "name": location.name, "deprecation": null}));
    json!({
        "id": SERVER_TYPES.iter().find(|kind| kind.name == name).map_or(999, |kind| kind.id),
        "name": name, "description": name.to_uppercase(), "architecture": architecture(name),
        "category": "cost_optimized", "cores": 2, "cpu_type": "shared", "disk": 40, "memory": 4,
        "storage_type": "local", "deprecation": null, "locations": locations.collect::<Value>(), "prices": prices(),
    })
}

pub fn balancer_types() -> Vec<LoadBalancerType> {
    let kind = |id, max_targets, max_services, max_certificates| LoadBalancerType {
        id,
        name: format!("lb{id}1"),
        max_targets,
        max_services,
        max_certificates,
        unavailable_after: None,
    };
    vec![kind(1, 25, 5, 10), kind(2, 75, 15, 25), kind(3, 150, 30, 50)]
}

pub fn balancer_type(kind: &LoadBalancerType) -> Value {
    let deprecation = kind.unavailable_after.map(|end| {
        json!({"announced": time(end - jiff::SignedDuration::from_hours(90 * 24)), "unavailable_after": time(end)})
    });
    json!({
        "id": kind.id, "name": kind.name, "description": kind.name.to_uppercase(), "deprecation": deprecation,
        "max_connections": 10_000 * kind.id, "max_targets": kind.max_targets, "max_services": kind.max_services,
        "max_assigned_certificates": kind.max_certificates, "prices": prices(),
    })
}
