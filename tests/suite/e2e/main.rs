//! The real operator against real API servers and simulated clouds, with one module for each topic.

mod azure;
mod cli;
mod nodes;
mod rollouts;
mod webhook;
mod webhook_haproxy;
