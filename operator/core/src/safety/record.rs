use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Guard};
use crate::{
    model::{Kind, Object},
    provider::Credential,
    text::short_digest,
};

/// One live witness proves a credential, so a sample serves and keeps the status small.
const WITNESS_LIMIT: usize = 16;

/// The safety facts of one config. They are kept in its status, so they outlive a restart and a move.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SafetyRecord {
    /// By credential name.
    pub proofs: BTreeMap<String, Proof>,
    /// The kinds of object that have been looked at in Active mode. Every object of another kind is inherited.
    pub taken_over: BTreeSet<Kind>,
    /// UIDs of objects that another controller may have built for, and that have not been settled since.
    pub inherited: BTreeSet<String>,
    /// The ID of the plan that was approved last.
    pub approved_plan: Option<String>,
    /// What is left of the approvals: change IDs by object UID.
    pub approved: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proof {
    pub fingerprint: String,
    /// What the cluster had when the credential was first seen. Emptied by the proof.
    pub witnesses: Vec<String>,
    /// Some earlier credential of this name was proven.
    pub follows_proven: bool,
}

impl Proof {
    pub fn proven(&self) -> bool {
        self.witnesses.is_empty()
    }
}

/// The witness that a Service's published address is. A Node's is its providerID.
pub fn service_witness(uid: &str, address: &str) -> String {
    format!("{uid}={address}")
}

impl SafetyRecord {
    /// Starts a proof for a credential that is new. `possessions` is what the cluster has that the credential should
    /// see, the most telling first.
    pub fn meet(&mut self, credential: &Credential, possessions: &[String]) {
        let fingerprint = short_digest([&credential.fingerprint]);
        let last = self.proofs.get(credential.name);
        if last.is_none_or(|proof| proof.fingerprint != fingerprint) {
            let follows_proven = last.is_some_and(|last| last.proven() || last.follows_proven);
            let witnesses = possessions.iter().take(WITNESS_LIMIT).cloned().collect();
            self.proofs.insert(credential.name.to_owned(), Proof { fingerprint, witnesses, follows_proven });
        }
    }

    /// Starts a proof over once the cluster has lost every witness, since it could never succeed.
    pub fn replace_lost_witnesses(&mut self, credential: &str, possessions: &[String]) {
        if let Some(proof) = self.proofs.get_mut(credential).filter(|proof| !proof.proven())
            && !possessions.iter().any(|possession| proof.witnesses.contains(possession))
        {
            proof.witnesses = possessions.iter().take(WITNESS_LIMIT).cloned().collect();
        }
    }

    /// Takes note that the credential found `witness`. True if that proves it just now.
    pub fn resolved(&mut self, credential: &str, witness: &str) -> bool {
        let proof = self.proofs.get_mut(credential).filter(|proof| proof.witnesses.iter().any(|w| w == witness));
        proof.map(|proof| proof.witnesses.clear()).is_some()
    }

    pub fn proven(&self, credential: &str) -> bool {
        self.proofs.get(credential).is_some_and(Proof::proven)
    }

    pub fn guard(&self, object: &Object, credential: &str) -> Guard {
        Guard {
            inherited: !self.taken_over.contains(&object.kind) || self.inherited.contains(&object.uid),
            unproven: !self.proven(credential),
            supplanting: self.proofs.get(credential).is_some_and(|proof| proof.follows_proven && !proof.proven()),
            approved: self.approved.get(&object.uid).cloned().unwrap_or_default(),
            ..Guard::default()
        }
    }

    /// Takes note that the object is as it should be, or gone: it is no longer inherited, and its approvals are spent.
    pub fn settled(&mut self, uid: &str) {
        self.approved.remove(uid);
        self.inherited.remove(uid);
    }

    /// Marks what exists of a kind as inherited, the first time that kind is managed.
    pub fn take_over(&mut self, kind: Kind, uids: impl IntoIterator<Item = String>) {
        if self.taken_over.insert(kind) {
            self.inherited.extend(uids);
        }
    }

    /// Another controller has been in charge, so whatever comes next is a takeover again.
    pub fn handed_back(&mut self) {
        self.taken_over.clear();
        self.inherited.clear();
    }

    /// Names exactly these held changes. It also depends on the last approval, so that an annotation left behind
    /// never approves the same plan a second time.
    pub fn plan_id(&self, held: &[&Change]) -> Option<String> {
        let lines: BTreeSet<String> = held.iter().map(|change| format!("{} {}", change.id(), change.action)).collect();
        (!lines.is_empty()).then(|| short_digest(self.approved_plan.iter().chain(&lines)))
    }

    /// Approves the held changes if `plan` is their ID.
    pub fn approve(&mut self, plan: &str, held: &[&Change]) -> bool {
        if self.plan_id(held).as_deref() != Some(plan) {
            return false;
        }
        self.approved_plan = Some(plan.to_owned());
        for change in held {
            self.approved.entry(change.object.uid.clone()).or_default().insert(change.id());
        }
        true
    }
}
