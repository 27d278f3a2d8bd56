use super::*;

const KEYS: &str = "usr/share/machinist/authorized_keys";
const DROP_IN: &str = "etc/ssh/sshd_config.d/00-machinist.conf";
const PASSWD: &str = "etc/passwd = core:x:1000:100::/home/core:/bin/sh";
const USUAL: &str = "Include /etc/ssh/sshd_config.d/*.conf\n";
const DEFAULT: &str = ".ssh/authorized_keys .ssh/authorized_keys2 ";

fn with_key(name: &str) -> Value {
    json!({"passwd": {"users": [{"name": name, "sshAuthorizedKeys": ["ssh-ed25519 A\r\n"]}]}})
}

#[test]
fn keys_go_under_usr_and_not_into_the_home() {
    let mut listing = listing(&Case::new(&[PASSWD], with_key("core")).layer());
    listing.retain(|line| !line.ends_with('/'));
    let drop_in = format!("{DROP_IN} = AuthorizedKeysFile {DEFAULT}/{KEYS}/%u\n");
    assert_eq!(listing, [drop_in, format!("{KEYS}/core = ssh-ed25519 A\n")]);
}

#[test]
fn a_name_cannot_lead_elsewhere_and_a_user_that_should_not_exist_gets_no_keys() {
    assert!(Case::new(&[], with_key("../a")).error().ends_with("not a valid user name"));
    let mut config = with_key("core");
    config["passwd"]["users"][0]["shouldExist"] = false.into();
    assert_eq!(listing(&Case::new(&[PASSWD], config).layer()), [""; 0]);
}

/// The main file, another file, the paths that sshd reads, and whether an `Include` must be added.
pub(super) fn sshd_configs() -> Vec<(String, &'static str, &'static str, bool)> {
    let usual = |rest: &str| format!("{USUAL}{rest}");
    vec![
        (usual("#AuthorizedKeysFile a"), "x = ", DEFAULT, false),
        (usual("AuthorizedKeysCommand /bin/keys %u"), "x = ", DEFAULT, false),
        (usual("authorizedkeysfile\t= a \"b c\" # d\r\n"), "x = ", "a \"b c\" ", false),
        (
            usual("AuthorizedKeysFile a"),
            "sshd_config.d/40.conf = AuthorizedKeysFile b",
            "b ",
            false,
        ),
        (usual(""), "sshd_config.d/40.off = AuthorizedKeysFile b", DEFAULT, false),
        (usual("Include k*/[a-z]"), "keys/a = AuthorizedKeysFile %h/b", "%h/b ", false),
        (usual("AuthorizedKeysFile none"), "x = ", "", false),
        (
            usual("Match User a\nAuthorizedKeysFile a\nMatch all\nAuthorizedKeysFile b"),
            "x = ",
            "b ",
            false,
        ),
        (usual(""), "sshd_config.d/00-a.conf = AuthorizedKeysFile b", "b ", true),
        (format!("AuthorizedKeysFile a\n{USUAL}"), "x = ", "a ", true),
        (format!("Match User a\n{USUAL}"), "x = ", DEFAULT, true),
        ("Port 22".into(), "sshd_config.d/40.conf = AuthorizedKeysFile b", DEFAULT, true),
    ]
}

#[test]
fn sshd_keeps_the_bases_own_paths() {
    for (main, other, paths, needs_include) in sshd_configs() {
        let files = [format!("etc/ssh/sshd_config = {main} @600"), format!("etc/ssh/{other}")];
        let layer = Case::new(&[PASSWD, &files[0], &files[1]], with_key("core")).layer();
        assert_eq!(
            text(&layer, DROP_IN),
            format!("AuthorizedKeysFile {paths}/{KEYS}/%u\n"),
            "{main}"
        );
        let include = "Include /etc/ssh/sshd_config.d/00-machinist*.conf";
        let rewritten =
            listing(&layer).into_iter().find(|it| it.starts_with("etc/ssh/sshd_config "));
        let expected = format!("etc/ssh/sshd_config = {include}\n{main} @600:0:0");
        assert_eq!(rewritten, needs_include.then_some(expected));
    }
}

#[test]
fn settings_that_defeat_the_keys_are_reported() {
    let case = |rest: &str, user| {
        Case::new(&[PASSWD, &format!("etc/ssh/sshd_config = {USUAL}{rest}")], with_key(user))
    };
    assert!(
        case("Match User a\nAuthorizedKeysFile a", "core").layer().warnings[0].contains("Match")
    );
    assert!(case("", "ada").layer().warnings[0].contains("UsePAM"));
    assert_eq!(case("UsePAM yes", "ada").layer().warnings, [""; 0]);
    assert!(case("Include sshd_config", "core").error().contains("Include lines loop"));
}
