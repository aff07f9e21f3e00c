//! The simulator refuses what the real API refuses, as seen over HTTP.

mod client;
mod elb;
mod faults;
mod gateway;
mod servers_and_eips;
