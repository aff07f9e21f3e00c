//! The real operator against real API servers and simulated clouds, with one module for each topic.

mod azure;
mod nodes;
mod rollouts;
mod webhook;
mod webhook_haproxy;
