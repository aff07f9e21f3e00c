//! Reading `azure.json`.

use azure_simulator::{Cloud, Simulator};
use proptest::{prelude::*, test_runner::TestRunner};
use serde_json::{Value, json};

use crate::fixture::*;

#[tokio::test]
async fn the_file_is_read_as_users_save_it_in_every_cloud() {
    let simulator = Simulator::start().await;
    for cloud in [Cloud::Public, Cloud::UsGovernment, Cloud::China] {
        let env = simulator.environment_in(cloud);
        let config = merged(env.kkp_azure_json(), json!({"cloudProviderBackoffRetries": 6, "unknown": {"a": []}}));
        let entries = || config.as_object().unwrap().iter();
        let yaml: String = entries().map(|(key, value)| format!("{key}: {value} # a comment\r\n")).collect();
        let shouted = Value::from_iter(entries().map(|(key, value)| (key.to_uppercase(), value.clone())));
        let padded = merged(config.clone(), json!({"aadClientSecret": format!("{}\n", env.principal.secret)}));
        let tabs = format!("\u{feff}{config:#}\n").replace("  ", "\t").replace('\n', "\r\n");
        let clean = factory(&simulator).provider(&config.to_string(), None).unwrap().credentials();
        for text in [format!("\u{feff}---\n{yaml}"), shouted.to_string(), padded.to_string(), tabs] {
            let provider = factory(&simulator).provider(&text, None).unwrap();
            assert_eq!((provider.verify(&call()).await, provider.credentials()), (Ok(vec![]), clean.clone()), "{text}");
        }
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_the_remedy() {
    let simulator = Simulator::start().await;
    let (env, azure) = (simulator.environment(), factory(&simulator));
    let refusal = |text: &str| azure.provider(text, None).err().expect(text);
    for (changes, says) in [
        (json!({"useManagedIdentityExtension": true}), "set aadClientId and aadClientSecret"),
        (json!({"u\u{17f}eManagedIdentityExtension": true}), "not ASCII"),
        (json!({"aadClientSecret": "msi"}), "managed identity"),
        (json!({"aadClientCertPath": "client.pfx"}), "remove aadClientCertPath"),
        (json!({"useFederatedWorkloadIdentityExtension": true}), "--azure-workload-identity"),
        (json!({"resourceManagerEndpoint": simulator.endpoint()}), "remove resourceManagerEndpoint"),
        (json!({"cloud": "AzureStackCloud"}), "use one of AzurePublicCloud"),
        (json!({"loadBalancerSku": "Basic"}), "upgrade the load balancers"),
        (json!({"multipleStandardLoadBalancerConfigurations": [{"name": "a"}]}), "one public and one internal"),
        (json!({"serviceGatewayEnabled": true}), "remove the key"),
        (json!({"extendedLocationName": "edge"}), "remove the key"),
        (json!({"networkResourceTenantID": "other"}), "another tenant"),
        (json!({"loadBalancerBackendPoolConfigurationType": "podIP"}), "nodeIPConfiguration, nodeIP"),
        (json!({"excludeMasterFromStandardLB": "no"}), "true, false"),
        (json!({"aadClientSecret": ""}), "aadClientSecret is missing"),
        (json!({"tenantId": "../common"}), "tenantId must be a bare name"),
        (json!({"RESOURCEGROUP": "another"}), "set twice"),
        (json!({"location": "westeurope."}), "a region's name"),
        (json!({"tags": "a"}), "key=value"),
    ] {
        let message = refusal(&merged(env.azure_json(), changes).to_string());
        assert!(message.contains(says) && !message.contains(&env.principal.secret), "{message}");
    }
    assert_eq!(
        refusal("aadClientSecret: [hunter2\nb: }").replace(char::is_numeric, ""),
        "azure.json: the file is neither JSON nor YAML at line , column "
    );
    for key in ["/* ours */ \"loadBalancerName\"", "// ours\n \"loadBalancerName\"", "“loadBalancerName”"] {
        let text = env.azure_json().to_string().replacen('{', &format!("{{ {key}: \"front\", "), 1);
        let message = refusal(&text);
        assert!(message.contains("comments") || message.contains("at line"), "{key}: {message}");
    }
    assert!(refusal("eyJjbG91ZCI6IDF9").contains("base64"));
    assert!(refusal(&" ".repeat(300_000)).contains("larger than"));
    assert!(refusal(&"[".repeat(100_000)).contains("neither JSON nor YAML"));
    let text = prop_oneof![any::<String>(), "[-a:{}\\[\\]&*!\"', \n]{0,40}"];
    TestRunner::deterministic()
        .run(&text, |text| {
            prop_assert!(refusal(&text).starts_with("azure.json: "));
            Ok(())
        })
        .unwrap();
    assert_eq!(simulator.requests(azure_simulator::Select::any()).len(), 0);
}
