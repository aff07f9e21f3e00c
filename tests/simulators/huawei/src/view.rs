//! A balancer with everything that hangs on it, for assertions.

use std::{net::Ipv4Addr, ops::Deref};

use serde::Serialize;

use crate::{Cloud, model::*};

/// A copy of a balancer and its children. It dereferences to the [`Balancer`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BalancerView {
    #[serde(flatten)]
    pub balancer: Balancer,
    /// Sorted by port, then protocol.
    pub listeners: Vec<Listener>,
    /// Sorted by name, and including those that no listener uses.
    pub pools: Vec<Pool>,
    pub eip: Option<Eip>,
    pub bandwidth: Option<Bandwidth>,
}

impl BalancerView {
    pub(crate) fn of(cloud: &Cloud, balancer: &Balancer) -> Self {
        let mut listeners: Vec<_> = cloud.listeners_of(&balancer.id).cloned().collect();
        listeners.sort_by_key(|listener| (listener.port, listener.protocol.clone()));
        let mut pools: Vec<_> = cloud.pools_of(&balancer.id).cloned().collect();
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        let eip = cloud.eip_on(&balancer.vip_port_id).cloned();
        let bandwidth = eip.as_ref().and_then(|eip| cloud.bandwidths.get(&eip.bandwidth_id)).cloned();
        Self { balancer: balancer.clone(), listeners, pools, eip, bandwidth }
    }

    /// What a Service should publish: the EIP, else the VIP.
    pub fn address(&self) -> Ipv4Addr {
        self.eip.as_ref().map_or(self.vip_address, |eip| eip.address)
    }

    pub fn ports(&self) -> Vec<u16> {
        self.listeners.iter().map(|listener| listener.port).collect()
    }

    /// The listener on a port; where UDP shares it, the other one.
    pub fn listener(&self, port: u16) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.port == port)
    }

    /// The default pool of [`Self::listener`].
    pub fn pool(&self, port: u16) -> Option<&Pool> {
        self.pool_of(self.listener(port)?)
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.iter().find(|pool| listener.default_pool_id.as_ref() == Some(&pool.id))
    }
}

impl Deref for BalancerView {
    type Target = Balancer;

    fn deref(&self) -> &Balancer {
        &self.balancer
    }
}
