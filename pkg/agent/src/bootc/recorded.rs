//! The parser, on replies of the real bootc.

use super::{Deployment, Deployments, Signature};

fn parse(state: &str) -> Result<Deployments, machinist_api::node::Cause> {
    let path = format!("{}/../../test/data/bootc-status/{state}.json", env!("CARGO_MANIFEST_DIR"));
    Deployments::parse(&std::fs::read_to_string(path).unwrap())
}

fn name(deployment: &Deployment) -> &'static str {
    match &deployment.image.digest[..13] {
        "sha256:44ea4b" => "first",
        "sha256:09a0d0" => "second",
        "sha256:34ed39" => "base",
        _ => "unknown",
    }
}

#[test]
fn each_state_has_its_deployments_and_its_next_boot() {
    for (state, booted, staged, rollback, next_boot) in [
        ("booted", "first", None, None, "first"),
        ("staged", "first", Some("second"), None, "second"),
        ("locked", "first", Some("second"), None, "first"),
        ("updated", "second", None, Some("first"), "second"),
        ("index", "second", Some("base"), Some("first"), "base"),
        ("rollback-queued", "second", None, Some("first"), "first"),
        ("rolled-back", "first", None, Some("second"), "first"),
    ] {
        let all = parse(state).unwrap();
        let others = [&all.staged, &all.rollback].map(|it| it.as_ref().map(name));
        let seen = (name(&all.booted), others, name(all.next_boot()));
        assert_eq!(seen, (booted, [staged, rollback], next_boot), "{state}");
        assert!(all.usr_overlay.is_none() && !all.is_read_only, "{state}");
    }
}

#[test]
fn an_index_keeps_its_reference_beside_the_digest_of_its_manifest() {
    let staged = parse("index").unwrap().staged.unwrap();
    assert!(staged.image.reference.starts_with("127.0.0.1:13092/base@sha256:3d1538"));
    assert_eq!((name(&staged), staged.image.version.as_deref()), ("base", Some("1.0")));
    assert!(staged.is_from_registry && !staged.is_incompatible);
    assert_eq!(staged.signature, Signature::PolicyOnly);
    let folder = staged.folder.unwrap();
    assert!(folder.starts_with("/ostree/deploy/default/deploy/5eb97c") && folder.ends_with(".0"));
}

#[test]
fn a_host_that_bootc_did_not_boot_is_reported() {
    assert_eq!(parse("not-bootc").unwrap_err().reason, "NotBootedFromImage");
}
