//! What a test can tune.

use std::time::Duration;

/// Changed with [`Simulator::configure`](crate::Simulator::configure); holds for every subscription.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Waited before each request takes effect.
    pub latency: Duration,
    /// How long a write stays `InProgress`.
    pub operation_duration: Duration,
    /// `Retry-After` on accepted writes and unfinished polls.
    pub poll_after_seconds: Option<u64>,
    pub overlap: Overlap,
    pub token_lifetime: Duration,
    pub page_size: usize,
    /// Makes pages empty, short and full in turn, starting with an empty one.
    pub ragged_pages: bool,
    /// Varies the case of the resource group in every ID that is served.
    pub vary_case: bool,
    /// Reads a list that a load balancer PUT omits as "no change", as ARM has been seen to do.
    pub omitted_lists_survive: bool,
    /// Per subscription and principal. `None` is unlimited.
    pub read_budget: Option<Budget>,
    pub write_budget: Option<Budget>,
    /// Also applies Network's and Compute's own budgets, which take minutes to refill.
    pub provider_budgets: bool,
    pub quotas: Quotas,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Duration::ZERO,
            operation_duration: Duration::ZERO,
            poll_after_seconds: None,
            overlap: Overlap::Supersede,
            token_lifetime: Duration::from_secs(3599),
            page_size: 100,
            ragged_pages: false,
            vary_case: true,
            omitted_lists_survive: false,
            read_budget: Some(Budget { size: 250, refill_per_second: 25.0 }),
            write_budget: Some(Budget { size: 200, refill_per_second: 10.0 }),
            provider_budgets: false,
            quotas: Quotas::default(),
        }
    }
}

/// What a write does to a resource whose last operation is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// It wins, and the earlier operation ends as `Canceled`.
    Supersede,
    /// It gets 429 `RetryableErrorDueToAnotherOperation`.
    Busy,
}

/// A token bucket.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub size: u32,
    pub refill_per_second: f64,
}

#[derive(Clone, Debug)]
pub struct Quotas {
    /// Per subscription.
    pub public_ips: usize,
    pub static_public_ips: usize,
    /// Per load balancer.
    pub frontends: usize,
    pub balancing_rules: usize,
    /// Per security group; the addresses are counted apart for sources and destinations.
    pub security_rules: usize,
    pub security_addresses: usize,
    /// Per route table.
    pub routes: usize,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            public_ips: 1000,
            static_public_ips: 1000,
            frontends: 600,
            balancing_rules: 1500,
            security_rules: 1000,
            security_addresses: 4000,
            routes: 400,
        }
    }
}
