//! Private keys and logins.

use super::*;

#[test]
fn a_secret_enters_no_layer_unless_its_path_is_allowed() {
    let key = "-----BEGIN PRIVATE KEY-----\nMIIs3cret\n";
    let unit =
        json!({"name": "a.service", "contents": "[Service]\nExecStart=podman login -p s3cret a\n"});
    for (config, path, kind) in [
        (files([file("/root/key", key)]), "/root/key", "a private key"),
        (json!({"systemd": {"units": [unit]}}), "/etc/systemd/system/a.service", "a login"),
    ] {
        for stage in [Stage::Provisional, Stage::Final] {
            let mut case = Case::new(&["root -> var/roothome"], config.clone());
            (case.stage, case.allowed_secrets) = (stage, Selection::new(["/other"]).ok());
            let error = case.error();
            assert!(error.starts_with(&format!("file {path}: it holds {kind}")), "{error}");
            assert!(error.contains("rollout.secrets") && !error.contains("s3cret"), "{error}");
            case.allowed_secrets = Selection::new([path]).ok();
            assert_eq!(case.layer().warnings, [""; 0]);
        }
    }
}

#[test]
fn a_key_is_found_anywhere_in_a_large_file() {
    for offset in [(1 << 20) - 20, (1 << 20) + 20_000] {
        let text = "#".repeat(offset) + "\n-----BEGIN PRIVATE KEY-----\nMIIs3cret\n";
        let error = Case::new(&[], files([file("/etc/bundle", &text)])).error();
        assert!(error.starts_with("file /etc/bundle: it holds a private key"), "{error}");
    }
}
