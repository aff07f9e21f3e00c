//! What the seed's API server makes of a config.

use reqwest::Method;
use sandbox::Object;
use serde_json::{Value, json};
use suite::{CONFIGS, World};

#[tokio::test]
async fn the_schema_fills_in_defaults_refuses_nonsense_and_has_print_columns() {
    let world = World::new().await;
    let minimal =
        || world.config_without_cluster("prod").provider("hetzner", json!({"tokenSecretRef": {"name": "hetzner"}}));

    for (spec, complaint) in [
        (json!({"provider": {"hetzner": null}}), "exactly one provider"),
        (json!({"provider": {"azure": {"configSecretRef": {"name": "azure"}}}}), "exactly one provider"),
        (json!({"provider": null}), "spec.provider"),
        (json!({"kubeconfigSecretRef": null}), "spec.kubeconfigSecretRef"),
        (json!({"kubeconfigSecretRef": {"name": "other/secret"}}), "spec.kubeconfigSecretRef.name"),
        (json!({"kubeconfigSecretRef": {"namespace": "other"}}), "unknown field"),
        (json!({"mode": "active"}), "\"Active\""),
        (json!({"controllers": {"nodes": "Sometimes"}}), "\"UntaintOnly\""),
        (json!({"clusterName": ""}), "spec.clusterName"),
    ] {
        let refusal = minimal().spec(spec.clone()).try_create().await.err();
        assert!(refusal.as_ref().is_some_and(|refusal| refusal.message.contains(complaint)), "{spec}: {refusal:?}");
    }

    let config = minimal().create().await;
    let spec = &config.get().await["spec"];
    for (field, default) in [
        ("/clusterName", json!("kubernetes")),
        ("/mode", json!("Active")),
        ("/kubeconfigSecretRef/key", json!("kubeconfig")),
        ("/provider/hetzner/tokenSecretRef/key", json!("token")),
        ("/controllers", json!({"nodeLifecycle": true, "loadBalancers": true})),
    ] {
        assert_eq!(spec.pointer(field), Some(&default), "{field}");
    }
    let renamed = world.seed.try_patch(&config.path(), &json!({"spec": {"clusterName": "other"}})).await;
    assert!(renamed.unwrap_err().message.contains("clusterName is immutable"));

    world.operator().await;
    config.wait_not_ready("SecretNotFound").await;
    let as_kubectl =
        world.seed.request(Method::GET, CONFIGS).header("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1");
    let table = world.seed.try_send(as_kubectl).await.unwrap();
    let names = table.items("/columnDefinitions").iter().map(|column| column.text("/name"));
    let row: Vec<_> = names.zip(table.items("/rows/0/cells").iter().map(Value::as_str)).collect();
    for (column, value) in [("Name", "prod"), ("Mode", "Active"), ("Ready", "False"), ("Reason", "SecretNotFound")] {
        assert!(row.contains(&(column, Some(value))), "{column} in {row:?}");
    }

    let printed = world.cli(&["crds"]).await.success();
    let applied = world.seed.try_apply(&printed).await.unwrap();
    assert!(applied.iter().any(|crd| crd.name() == "cloudcontrollerconfigs.cloudseed.dev"));
    assert!(applied.iter().all(|crd| crd["metadata"]["generation"] == 1), "`cloudseed crds` differs from crds/");
}
