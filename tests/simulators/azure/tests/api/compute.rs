use azure_simulator::{Kind, VmSpec};
use reqwest::Method;
use serde_json::json;

use crate::{Answer, Azure, with};

#[tokio::test]
async fn plain_vms_show_their_power_state_only_when_asked_singly_or_by_scale_set() {
    let azure = Azure::start().await;
    let env = &azure.env;
    let plain = env.add_vm(VmSpec::standard("Plain").dual_stack().public_ip().fault_domain(1));
    env.add_vm(VmSpec::flexible("flex", "flex_1").zone("2"));
    env.deallocate(&plain);
    assert!(
        plain.provider_id.ends_with("/resourceGroups/cluster-rg/providers/Microsoft.Compute/virtualMachines/Plain")
    );
    assert!(plain.private_ipv6.unwrap().is_ipv6() && plain.public_ipv6.unwrap().is_ipv6());
    assert!(azure.get(&plain.id).await.body["properties"]["instanceView"].is_null());
    let expand = |path: &str| azure.request(Method::GET, path).query(&[("$expand", "instanceView")]);
    let view = &Answer::of(expand(&plain.id)).await.body["properties"]["instanceView"];
    assert_eq!(
        (&view["platformFaultDomain"], &view["statuses"][1]["code"]),
        (&json!(1), &json!("PowerState/deallocated"))
    );
    assert_eq!(Answer::of(expand(&azure.collection(Kind::Vm))).await.status, 400);
    let filter = format!("'virtualMachineScaleSet/id' eq '{}'", env.id(Kind::ScaleSet, "flex"));
    let members = Answer::of(expand(&azure.collection(Kind::Vm)).query(&[("$filter", filter)])).await.body;
    assert!(members["value"][0]["zones"] == json!(["2"]) && members["value"][1].is_null());
    assert_eq!(azure.get(&env.id(Kind::ScaleSet, "flex/virtualMachines")).await.status, 400);
    env.remove_vm(&plain);
    assert_eq!([Kind::Vm, Kind::Nic, Kind::PublicIp].map(|kind| env.list(kind).len()), [1, 1, 0]);
}

#[tokio::test]
async fn uniform_instances_join_pools_through_a_merging_put() {
    let azure = Azure::start().await;
    let env = &azure.env;
    let vm = env.add_vm(VmSpec::uniform("set").instance_id(150).public_ip());
    assert_eq!((vm.name.as_str(), vm.node_name.as_str()), ("set_150", "set000046"));
    let (set, (balancer, body)) = (env.id(Kind::ScaleSet, "set"), azure.balancer("lb"));
    for below in ["virtualMachines", "networkInterfaces", "publicipaddresses"] {
        assert_eq!(azure.get(&format!("{set}/{below}")).await.body["value"].as_array().unwrap().len(), 1, "{below}");
    }
    assert_eq!(azure.get(&azure.collection(Kind::Nic)).await.body["value"], json!([]));
    let too_new = format!("{}{set}/networkInterfaces?api-version=2025-05-01", azure.simulator.endpoint());
    assert_eq!(azure.follow(&too_new).await.status, 400);
    assert_eq!(azure.put(&vm.nic_id, &azure.get(&vm.nic_id).await.body).await.status, 405);

    env.put(&balancer, body);
    let path = "networkProfileConfiguration/networkInterfaceConfigurations/0/properties/ipConfigurations/0/properties/loadBalancerBackendAddressPools";
    let joined = with(&azure.get(&vm.id).await.body, path, json!([{"id": env.pool_id("lb", "pool")}]));
    let profile = &joined["properties"]["networkProfileConfiguration"];
    let model = json!({"location": "westeurope", "properties": {"virtualMachineProfile": {"networkProfile": profile}}});
    assert_eq!(azure.put(&set, &model).await.body["properties"]["orchestrationMode"], "Uniform");
    let newcomer = env.add_vm(VmSpec::uniform("set"));
    assert_eq!(env.pool_members("lb", "pool"), [newcomer.private_ip]);
    let updated = azure.put(&vm.id, &json!({"properties": {"networkProfileConfiguration": profile}})).await;
    assert_eq!(updated.header("etag"), "\"2\"");
    assert_eq!(updated.body["properties"]["osProfile"]["computerName"], "set000046");
    env.remove_vm(&newcomer);
    assert_eq!(env.pool_members("lb", "pool"), [vm.private_ip]);
    assert_eq!(azure.delete(&balancer).await.refusal(), (400, "LoadBalancerInUseByVirtualMachineScaleSet"));

    azure.simulator.configure(|settings| settings.provider_budgets = true);
    assert_eq!(azure.get(&vm.id).await.header("x-ms-ratelimit-remaining-resource"), "Microsoft.Compute/LowCostGet;35");
}
