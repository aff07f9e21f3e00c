//! The provider against the simulator, driven as the controllers drive it.
#![cfg(test)]

mod annotations;
mod balancers;
mod certificates;
mod faults;
mod instances;
mod lab;
mod large;
mod ownership;
mod robot;
mod routes;
mod targets;
