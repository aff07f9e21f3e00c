use cloudseed_core::rollout::Policy;
use fuzzer::fuzz;
use serde_json::json;

use crate::ProviderVersionPolicy;

/// Each line is one value: two minors, soak, deadline, a wave's name and percent, and a selector in JSON.
#[test]
fn policy_values() {
    let corpus = [
        "1.28\n1.30\n1h30m\n90s\ncanary\n25\n{\"matchLabels\":{\"env\":\"dev\"}}",
        "1.9\nv1.31.4+rke2r1\n0s\n15m\na.b\n100\n\
         {\"matchExpressions\":[{\"key\":\"env\",\"operator\":\"In\",\"values\":[\"dev\"]}]}",
    ];
    fuzz(&corpus, "rest NotIn Exists DoesNotExist PT1H -5m 1d ago 1.5h", |text| {
        let line = |index| text.lines().nth(index).unwrap_or_default();
        let selector = serde_json::from_str::<cloudseed_core::rollout::Selector>(line(6)).ok();
        let spec = json!({
            "provider": "azure",
            "versions": [{"kubernetes": line(0), "logic": "v2"}, {"kubernetes": line(1), "logic": "v3"}],
            "rollout": {
                "soak": line(2),
                "deadline": line(3),
                "waves": [{"name": line(4), "percent": line(5).parse::<u32>().ok(), "selector": selector}],
            },
        });
        let policy = Policy::from(&ProviderVersionPolicy::new("azure", serde_json::from_value(spec).unwrap()));
        selector.unwrap_or_default().matches(&[("env".to_owned(), line(4).to_owned())].into());
        Vec::from_iter(policy.strategy.err())
    });
}
