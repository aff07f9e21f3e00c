//! What counts for and against a version.

use super::world::*;
use crate::{finding::reason::*, rollout::*};

#[test]
fn a_standing_finding_excuses_only_itself_unless_it_prevented_a_plan() {
    for (object, before, after, end) in [
        (WEB, UNSUPPORTED_ANNOTATION, SYNC_FAILED, Phase::RolledBack),
        ("Cluster", UNKNOWN_MINOR, CLOUD_UNAVAILABLE, Phase::RolledBack),
        (WEB, UNSUPPORTED_ANNOTATION, UNSUPPORTED_ANNOTATION, Phase::Complete),
        (WEB, UPDATE_FAILED, SYNC_FAILED, Phase::Complete),
        (WEB, SYNC_FAILED, UPDATE_FAILED, Phase::Complete),
        // The version mends the failure, which had hidden the other finding.
        (WEB, SYNC_FAILED, UNSUPPORTED_ANNOTATION, Phase::Complete),
    ] {
        let mut world = World::new(0);
        world.findings.insert("dev".into(), finding(object, before));
        world.want("v2@fix");
        world.until_soak_of("canary");
        world.findings.insert("dev".into(), finding(object, after));
        world.until(|rollout| !rollout.is_active());
        assert_eq!(world.rollout().phase, end, "{before}, then {after}");
    }
}
