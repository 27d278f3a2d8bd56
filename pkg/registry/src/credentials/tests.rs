use std::path::PathBuf;

use super::{files::auth_files, *};

const CURRENT: &str = "kubernetes.io/dockerconfigjson";
const LEGACY: &str = "kubernetes.io/dockercfg";

fn secret(secret_type: &str, data: &[(&str, &str)]) -> Result<Credentials> {
    Credentials::from_secret(secret_type, |key| {
        data.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_bytes())
    })
}

fn user(credentials: &Credentials, image: &str) -> Option<String> {
    credentials.login(&image.parse().unwrap()).map(|login| login.username.clone())
}

#[test]
fn every_spelling_of_a_login_gives_the_same_copy() {
    let auth = BASE64.encode("me:hunter:2");
    let echoed = BASE64.encode("me:hunter:2\n");
    for payload in [
        format!(
            r#"{{"auths":{{"r.example":{{"auth":"{auth}"}}}},"credsStore":"x","credHelpers":{{}}}}"#
        ),
        format!(
            "\u{feff}{{\r\n\"https://r.example/v2/\":{{\"auth\":\"{echoed}\\n\",\"email\":null}}}}"
        ),
        r#"{"R.example":{"username":"me","password":"hunter:2"},"unused.example":{}}"#.to_owned(),
    ] {
        for (secret_type, key) in SECRET_TYPES {
            let credentials = secret(secret_type, &[(key, &payload)]).unwrap();
            assert_eq!(
                credentials.to_docker_config(),
                format!(r#"{{"auths":{{"r.example":{{"auth":"{auth}"}}}}}}"#)
            );
            assert_eq!(
                format!("{credentials:?}"),
                r#"Credentials { registries: ["r.example"], .. }"#
            );
        }
    }
    assert_eq!(secret(CURRENT, &[(".dockerconfigjson", "{}")]).unwrap(), Credentials::default());
}

#[test]
fn a_malformed_secret_names_the_cause_and_no_value() {
    let payload = |text| secret(CURRENT, &[(".dockerconfigjson", text)]);
    for (result, cause) in [
        (secret("Opaque", &[(".dockerconfigjson", "{}")]), "its type is \"Opaque\""),
        (
            secret(LEGACY, &[(".dockercfg", "{}"), (".dockerconfigjson", "{}")]),
            "must not have the key .dockerconfigjson",
        ),
        (secret(LEGACY, &[]), "key .dockercfg is missing"),
        (payload(""), "missing or empty"),
        (payload("null"), "not a JSON object"),
        (payload("hunter2"), "not JSON"),
        (payload(r#"{"auths":"hunter2"}"#), "auths: not a JSON object"),
        (payload(r#"{"auths":{},"extra":"hunter2"}"#), "unknown field \"extra\""),
        (payload(r#"{"r.example":"hunter2"}"#), "entry \"r.example\": not a JSON object"),
        (payload(r#"{"me:hunter2@r.example":{"pasword":"hunter2"}}"#), "unknown field \"pasword\""),
        (payload(r#"{"r.example":{"password":["hunter2"]}}"#), "password is not a string"),
        (payload(r#"{"r.example":{"auth":"me:hunter2"}}"#), "auth is not the base64"),
    ] {
        let error = result.unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains(cause), "{cause}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn the_most_specific_entry_wins() {
    let keys = [
        "r.example",
        "r.example/team",
        "r.example/team/os",
        "r.example:5000",
        "*.example",
        "https://index.docker.io/v1/",
    ];
    let entries: Map<_, _> =
        keys.iter().map(|key| (key.to_string(), json!({ "username": key }))).collect();
    let credentials = Credentials::from_entries(&entries).unwrap();
    for (image, key) in [
        ("r.example/os", Some("r.example")),
        ("r.example:443/os", Some("r.example")),
        ("r.example/teamwork/os", Some("r.example")),
        ("r.example/team/other", Some("r.example/team")),
        ("r.example/team/os:v1", Some("r.example/team/os")),
        ("r.example:5000/team/os", Some("r.example:5000")),
        ("other.example/os", Some("*.example")),
        ("fedora", Some("https://index.docker.io/v1/")),
        ("r.example:5001/os", None),
        ("a.b.example/os", None),
        ("r.example.org/os", None),
    ] {
        assert_eq!(user(&credentials, image).as_deref(), key, "{image}");
    }
}

#[test]
fn an_auth_file_may_hold_other_settings_and_broken_entries() {
    let read =
        |json: &str| Credentials::from_auth_json(json.as_bytes(), &"r.example/os".parse().unwrap());
    let file = r#"{"detachKeys":"x","credsStore":"absent","credHelpers":{"other.example":"absent"},
        "auths":{"r.example":{"username":"me","serveraddress":"r.example"},"broken.example":{"auth":"!"}}}"#;
    assert_eq!(user(&read(file).unwrap(), "r.example/os").as_deref(), Some("me"));
    assert_eq!(read("\n").unwrap(), Credentials::default());
    let error = read(r#"{"credHelpers":{"r.example":"machinist-absent"}}"#).unwrap_err();
    assert_eq!(error.to_string(), "docker-credential-machinist-absent cannot be run");
}

#[test]
fn podman_files_come_before_docker_files() {
    let files = |set: &[&str]| auth_files(|name| set.contains(&name).then(|| PathBuf::from(name)));
    let expected = [
        "XDG_RUNTIME_DIR/containers/auth.json",
        "HOME/.config/containers/auth.json",
        "DOCKER_CONFIG/config.json",
        "HOME/.dockercfg",
    ];
    assert_eq!(files(&["HOME", "XDG_RUNTIME_DIR", "DOCKER_CONFIG"]), expected.map(PathBuf::from));
    assert_eq!(files(&["HOME", "REGISTRY_AUTH_FILE"]), [PathBuf::from("REGISTRY_AUTH_FILE")]);
}
