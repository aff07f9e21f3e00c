//! A short fault run. `hack/faults` makes a long one.

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_kind_of_fault_leaves_the_five_guarantees_intact() {
    let report = suite::faults::run(2, suite::faults::Mix::All, 100, None).await;
    println!("{report}");
    assert!(report.passed());
}
