use std::{fmt::Write, net::IpAddr};

use cloudseed_core::{
    finding::Finding,
    logic::{Logic, ROWS},
    model::{Node, Taint, UNINITIALIZED_TAINT},
    safety::{Guard, Proposals},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A Ready Node that has been initialised, changed by `change`.
pub fn node(name: &str, change: impl FnOnce(&mut Node)) -> Node {
    let mut node = Node {
        name: name.into(),
        uid: format!("uid-{name}"),
        provider_id: Some("cloud://1".into()),
        ready: true,
        ..Node::default()
    };
    change(&mut node);
    node
}

/// Makes a Node one that has just registered.
pub fn fresh(node: &mut Node) {
    node.provider_id = None;
    taint(node, UNINITIALIZED_TAINT);
}

pub fn taint(node: &mut Node, key: &str) {
    node.taints.push(Taint::new(key, "NoSchedule"));
}

pub fn label(node: &mut Node, key: &str, value: &str) {
    node.labels.insert(key, value);
}

pub fn any_logic() -> impl Strategy<Value = &'static Logic> {
    select(ROWS.to_vec())
}

pub fn any_guard() -> impl Strategy<Value = Guard> {
    any::<[bool; 2]>().prop_map(|[inherited, unproven]| Guard { inherited, unproven, ..Guard::default() })
}

pub fn holds_nothing(proposals: &Proposals) -> bool {
    proposals.changes().iter().all(|change| change.hold.is_none())
}

/// The text of a snapshot. Findings show by reason alone, as their wording may improve in every version.
#[derive(Default)]
pub struct Report(pub String);

impl Report {
    pub fn case(&mut self, title: &str, proposals: &Proposals, findings: &[Finding]) {
        write!(self.0, "\n# {title}\n{proposals}").unwrap();
        for finding in findings {
            self.line(format!("? {}: {}", finding.object, finding.reason));
        }
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        writeln!(self.0, "{}", text.as_ref()).unwrap();
    }

    pub fn assert(self, name: &str) {
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, self.0.trim());
        });
    }
}

/// One snapshot of a planner for each logic version.
pub fn freeze(planner: &str, describe: impl Fn(&Logic, &mut Report)) {
    for logic in ROWS {
        let mut report = Report::default();
        describe(logic, &mut report);
        report.assert(&format!("{planner}_{}", logic.name));
    }
}
