//! The real operator against real API servers and simulated clouds, with one module for each topic.

mod azure;
mod cli;
mod nodes;
mod rollouts;
mod admission;
mod bad_input;
mod credentials;
mod lease;
mod lifecycle;
mod logic;
mod nodes;
mod probes;
mod replicas;
mod services;
mod takeover;
mod webhook;
mod webhook_haproxy;
