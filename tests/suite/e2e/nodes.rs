//! Initialising Nodes.

use sandbox::Object;
use suite::{MINOR, UserCluster, World};

#[tokio::test]
async fn a_node_is_initialised() {
    let world = World::new().await;
    let prod = world.tenant("prod", MINOR).await;
    world.operator().await;

    let server = prod.join("w1").await;
    let node = prod.cluster.wait_untainted("w1").await;
    assert_eq!(node.provider_id(), Some(server.provider_id().as_str()));
}
