//! Bad input on a Service.

use azure_simulator::Kind;
use cloudseed_core::{
    model::{Protocol, Service},
    provider::{Call, State},
    safety::Proposals,
};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_bad_annotation_is_a_finding_and_leaves_the_resources_as_found() {
    let mut f = Fixture::new().await;
    let guarded = || service(1).with("azure-allowed-ip-ranges", "192.0.2.0/24");
    f.apply(guarded()).await;
    let writes = f.writes();
    let unsupported = [
        ("azure-pls-create", "true", "private link"),
        ("azure-load-balancer-configurations", "a", "several load balancers"),
        ("azure-load-balancer-mode", "__auto__", "Basic"),
        ("azure-load-balancer-internl", "true", "is unknown"),
        ("Azure-Load-Balancer-Internal", "true", "is unknown"),
        ("port_http_no_lb_rule", "true", "is unknown"),
    ];
    let malformed = [
        ("azure-allowed-ip-ranges", "192.0.2.0/33", "is not a CIDR"),
        ("azure-allowed-ip-ranges", "192.0.2.7/24", "write 192.0.2.0/24 or 192.0.2.7/32"),
        ("azure-allowed-ip-ranges", "", "is not a CIDR"),
        ("load-balancer-source-ranges", "0.0.0.0/0,", "is not a CIDR"),
        ("azure-allowed-service-tags", "*", "service tags"),
        ("azure-load-balancer-internal", "True", "exact true"),
        ("azure-load-balancer-internal", "yes", "true or false"),
        ("azure-load-balancer-tcp-idle-timeout", "3", "4 to 100"),
        ("azure-load-balancer-health-probe-interval", "60", "less than 120"),
        ("azure-load-balancer-health-probe-protocol", "grpc", "tcp, http or https"),
        ("azure-load-balancer-health-probe-request-path", "/a b", "without spaces"),
        ("port_80_health-probe_port", "nameless", "port's name"),
        ("azure-load-balancer-ipv4", "2001:db8::1", "one IPv4 address"),
        ("azure-pip-name", "../../other", "bare name"),
        ("azure-load-balancer-resource-group", "a/b", "bare name"),
        ("azure-pip-prefix-id", "four", "whole resource ID"),
        ("azure-dns-label-name", "a.b", "3 to 63"),
        ("azure-pip-tags", "team", "key=value"),
        ("azure-pip-tags", "k8s-azure-service=x/y", "record the owner"),
        ("azure-additional-public-ips", "1.2.3", "IP addresses"),
    ];
    let missing = [
        ("azure-pip-name", "none", "no public IP named none"),
        ("azure-load-balancer-ipv4", "192.0.2.1", "with address"),
    ];
    let kinds = [
        (&unsupported[..], "UnsupportedAnnotation"),
        (&malformed, "InvalidAnnotation"),
        (&missing, "AzureResourceMissing"),
    ];
    for (cases, reason) in kinds {
        for (key, value, says) in cases {
            let pass = f.apply(guarded().port(Protocol::Tcp, 22).with(key, value)).await;
            let state = if reason == "AzureResourceMissing" { State::Changing } else { State::Refused };
            assert_eq!((pass.finding(1).0, &pass.outcomes["s1"].state), (reason, &state), "{key}: {value}");
            assert!(pass.finding(1).1.contains(says), "{:?}", pass.finding(1));
        }
    }
    let ranges = |range: &str, service: Service| Service { source_ranges: vec![range.to_owned()], ..service };
    let mut bare = service(1);
    bare.ports[0].node_port = None;
    for (service, says) in [
        (ranges("10.0.0.1/8", service(1)), "host bits"),
        (ranges("10.0.0.0/8", guarded()), "remove one of them"),
        (service(1).port(Protocol::Sctp, 99), "SCTP"),
        (service(1).only_port(65_535), "up to 65534"),
        (bare, "no node port"),
        (Service { load_balancer_ip: Some("soon".to_owned()), ..service(1) }, "spec.loadBalancerIP"),
        (service(1).internal().with("azure-load-balancer-internal-subnet", "none"), "has no subnet none"),
        (service(1).internal().with("azure-load-balancer-ipv4", "10.9.0.9"), "outside subnet"),
    ] {
        assert!(f.apply(service).await.finding(1).1.contains(says), "{says}");
    }
    assert_eq!(f.writes(), writes);

    f.put(service(1).with("azure-load-balancer-internal", "yes"));
    f.apply(service(2).with("azure-shared-securityrule", "true").with("azure-pls-create", "false")).await;
    f.remove(2).await;
    assert_eq!(f.security(), [format!("Allow Tcp 192.0.2.0/24 80 {}", f.ip(1))]);
    f.remove(1).await;
    f.assert_nothing_left();
}

#[tokio::test]
async fn what_is_not_ours_is_not_touched() {
    let mut f = Fixture::with_config(json!({})).await;
    f.env.put(&f.env.id(Kind::LoadBalancer, INTERNAL), json!({"sku": {"name": "Basic"}}));
    f.env.put(&f.env.id(Kind::PublicIp, "basic"), json!({}));
    f.env.add_vm(azure_simulator::VmSpec::standard("bastion").public_ip());
    f.put(service(1).internal());
    f.put(service(2).with("azure-pip-name", "basic"));
    let pass = f.apply(service(3).with("azure-pip-name", "bastion-ipv4-pip")).await;
    assert_eq!([1, 2, 3].map(|n| pass.finding(n).0), ["LoadBalancerNotOurs"; 3]);
    (1..=3).for_each(|n| f.delete(n));
    f.settle().await;

    f.reconfigure(json!({"securityGroupName": "typo"}));
    assert!(f.apply(service(4)).await.finding(4).1.contains("correct securityGroupName"));
    assert_eq!(f.writes(), 0);
}

#[tokio::test]
async fn no_annotation_value_causes_a_panic_or_a_request_outside_its_place() {
    let mut f = Fixture::new().await;
    let page = cloudseed_azure::annotation_reference();
    let keys = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let keys: Vec<String> = keys.map(|key| key.replace("_N_", "_80_")).collect();
    let value = prop_oneof![any::<String>(), "[0-9a-f:./,= -]{0,20}", "[a-zé./%?#]{0,95}", Just("true".to_owned())];
    let annotations = prop::collection::vec((prop::sample::select(keys), value), 1..3);
    let mut runner = TestRunner::deterministic();
    for n in 0..300 {
        let annotations = annotations.new_tree(&mut runner).unwrap().current();
        let base = if n % 2 == 0 { service(n).internal() } else { service(n).dual_stack() };
        f.put(annotations.iter().fold(base, |service, (key, value)| service.with(key, value)));
    }
    let (balancers, mut proposals) = (f.provider.balancers().unwrap(), Proposals::default());
    let round = balancers.observe_and_plan(&Call::read_only("test"), &f.input(), &mut proposals).await.unwrap();
    let refused = round.outcomes.values().filter(|outcome| outcome.state == State::Refused).count();
    assert!((100..300).contains(&refused), "{refused}");
    for request in f.env.requests(azure_simulator::Select::reads()) {
        assert_ne!(request.kind, Kind::Unknown, "{}", request.path);
    }
}
