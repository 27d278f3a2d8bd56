use machinist_image::SigningKey;
use machinist_runtime::RetryableError;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};

use super::*;
use crate::signing::Signer;

fn new_key() -> SigningKey {
    let pem = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
    SigningKey::parse(pem.as_bytes(), b"").unwrap()
}

impl World {
    fn signer(self, signer: Option<Signer>) -> Self {
        self.with(|it| {
            it.push_access.as_mut().unwrap().signer.clone_from(&signer);
            it.signing.signer = Ok(signer);
        })
    }

    fn signing(self, keys: &[&SigningKey]) -> Self {
        self.signer(Some(signer(keys)))
    }

    fn trusting(self, keys: &[&SigningKey]) -> Self {
        self.signer(Some(Signer { is_trusted: true, ..signer(keys) }))
    }

    /// Writes the annotations that the next decision asks for.
    fn annotated(self) -> Self {
        match self.decide().actions.pop() {
            Some(Action::AnnotateConfig(annotations)) => self.write(annotations),
            _ => panic!("no annotations in: {}", self.decision()),
        }
    }

    fn signed(self) -> Self {
        self.done(TaskResult::Signed).annotated()
    }

    fn base_key(self, key: &SigningKey) -> Self {
        let spec = json!({"base": {"publicKeys": [key.public().to_pem()]}});
        self.with(|it| {
            it.access.as_mut().unwrap().base_keys = vec![key.public().clone()];
            it.policy = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        })
    }

    fn refusing(self, reason: &'static str) -> Self {
        self.task_is(TaskStatus::Retrying(RetryableError::new(reason, "no")))
    }
}

fn signer(keys: &[&SigningKey]) -> Signer {
    let keys = keys.iter().copied().cloned().collect();
    Signer { keys, repository: "example.com/os:latest".parse().unwrap(), is_trusted: false }
}

#[test]
fn earlier_images_are_signed_before_the_pool_moves_on() {
    let (old, new) = (&new_key(), &new_key());
    let two = World::ready().edit("two").built(2);
    let without_builds = two.clone().with(|it| it.builds.clear());
    let signed = two.clone().signing(&[old]).signed();
    let due = signed.clone().with(|it| it.notes.is_check_due = true);
    let seed = |image: &str| World::new().annotate(keys::PRE_BUILT, image).signing(&[old]).settle();
    let missing = Err(Verdict::reconciling("SecretMissing", ""));
    assert_decisions([
        ("no image yet", World::new().signing(&[old]).settle(), "annotate signed-with"),
        ("switched on", two.clone().signing(&[old]), "sign 1,2; => Building"),
        ("known by the history alone", without_builds.signing(&[old]), "sign 1,2; => Building"),
        ("with an edit", two.clone().signing(&[old]).edit("three"), "sign 1,2; => Building"),
        ("done", signed.clone(), "=> ImageBuilt"),
        ("a further key", signed.clone().signing(&[old, new]), "sign 1,2; => Building"),
        ("switched off", signed.clone().signer(None), "annotate signed-with"),
        (
            "no Secret",
            signed.edit("three").with(|it| it.signing.signer = missing),
            "=> SecretMissing",
        ),
        ("an outage", due.clone().refusing("RegistryUnavailable"), "check 2; => ImageBuilt"),
        ("a refusal", due.refusing("SignatureRefused"), "check 2; => Stalled SignatureRefused"),
        ("a seed", seed(&image(7)).annotated().settle(), "sign 7; => Building"),
    ]);
}

#[test]
fn a_key_that_nodes_trust_keeps_signing_until_they_trust_another() {
    let (old, new) = (&new_key(), &new_key());
    let first = World::new().trusting(&[old]).settle().annotated().resolved(100).built(1);
    let both = first.clone().trusting(&[old, new]).signed();
    let second = both.clone().built(2);
    let behind = |world: World| {
        world.with(|it| it.signing.users = [(digest(1).to_string(), "Node a".into())].into())
    };
    let restored = first.clone().config(|it| it.status = None).last_build(|it| it.status = None);
    let lost = |key: &SigningKey| first.clone().annotate(keys::LOST_KEYS, &key.public().id());
    let untrusted = first.clone().signing(&[old]);
    let held = "=> Stalled TrustedKeyRemoved";
    assert_decisions([
        ("replaced at once", first.clone().trusting(&[new]), held),
        ("the same after a restore", restored.trusting(&[new]), held),
        ("signing is switched off", first.clone().signer(None), held),
        ("the key is lost", lost(old).trusting(&[new]), "sign 1; => Building"),
        ("another key is lost", lost(new).trusting(&[new]), held),
        ("both keys", both.clone(), "create one#2 on [100]"),
        ("dropped before its successor is trusted", both.trusting(&[new]), held),
        ("dropped while a node is behind", behind(second.clone().trusting(&[new])), held),
        ("dropped in time", second.trusting(&[new]).signed(), "create one#3 on [100]"),
        ("trust is switched off", untrusted.clone(), "create one#2 on [100]"),
        ("and then signing", untrusted.built(2).signer(None).annotated(), "=> ImageBuilt"),
    ]);
}

#[test]
fn nothing_is_built_on_a_base_until_a_key_of_the_policy_has_verified_it() {
    let (key, other) = (&new_key(), &new_key());
    let asked = World::ready().base_key(key).edit("two");
    let verified =
        asked.clone().done(TaskResult::Verified { key_id: key.public().id() }).annotated();
    let by_digest = json!({"osImageURL": format!("example.com/base@{}", digest(101))});
    let malformed = json!({"metadata": {}, "spec": {"base": {"publicKeys": ["cosign.pub"]}}});
    assert_decisions([
        ("keys are added", asked.clone(), "verify 100; => Building"),
        ("refused", asked.refusing("BaseUnverified"), "verify 100; => Stalled BaseUnverified"),
        ("verified", verified.clone(), "create two#1 on [100]"),
        ("the key is replaced", verified.clone().base_key(other), "verify 100; => Building"),
        (
            "another base",
            verified.clone().render("three", by_digest).settle(),
            "verify 101; => Building",
        ),
        (
            "malformed",
            verified.with(|it| it.policy = from_value(malformed).unwrap()),
            "=> Stalled InvalidPolicy",
        ),
    ]);
}

#[test]
fn a_build_outlasts_the_history_limit_while_nodes_depend_on_its_keys() {
    let first = World::new().trusting(&[&new_key()]).settle().annotated().resolved(100).built(1);
    let second = first.edit("two").built(2);
    let second = second.with(|it| Arc::make_mut(&mut it.options).history_limit = 0);
    let in_use = [(digest(1).to_string(), "Node a".to_owned())].into();
    let behind = second.clone().with(|it| it.signing.users = in_use);
    assert_eq!(Vec::from_iter(second.cleanup().iter().map(describe)), ["delete one#1"]);
    assert!(behind.cleanup().is_empty());
}
