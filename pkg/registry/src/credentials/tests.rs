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
        r#"{"r.example":{"username":"me","password":"hunter:2\n"},"a://b://c":{"password":"d"}}"#.to_owned(),
        r#"{"currentContext":"desktop-linux","plugins":{"scout":{"hooks":"pull"}},"HttpHeaders":{},
            "Auths":{"r.example":{"Username":"me","PASSWORD":"hunter:2","serveraddress":"r.example"},"x.example":null}}"#.to_owned(),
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
    for payload in ["{}", r#"{"auths":null}"#, r#"{"currentContext":"default","credsStore":"x"}"#] {
        let data = [(".dockerconfigjson", payload), (".dockercfg", "ignored")];
        assert_eq!(secret(CURRENT, &data).unwrap(), Credentials::default());
    }
}

#[test]
fn a_malformed_secret_names_the_cause_and_no_value() {
    let payload = |text| secret(CURRENT, &[(".dockerconfigjson", text)]);
    for (result, cause) in [
        (secret("Opaque", &[(".dockerconfigjson", "{}")]), "its type is \"Opaque\""),
        (secret(LEGACY, &[]), "key .dockercfg is missing"),
        (payload(""), "missing or empty"),
        (payload("null"), "not a JSON object"),
        (payload("hunter2"), "not JSON"),
        (payload(r#"{"auths":"hunter2"}"#), "auths: not a JSON object"),
        (payload(r#"{"r.example":"hunter2"}"#), "entry \"r.example\": not a JSON object"),
        (payload(r#"{"me:hunter2@r.example":7}"#), "entry \"r.example\""),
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
        "eu-*-1.*:5000",
        "https://r.example/v2/url",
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
        ("eu-west-1.example:5000/os", Some("eu-*-1.*:5000")),
        ("r.example/url/os", Some("https://r.example/v2/url")),
        ("eu-1.example:5000/os", None),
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

#[test]
fn wildcards_are_written_out_for_the_hosts_that_a_text_mentions() {
    let keys = ["*.example", "*.example/team", "exact.example", "port.test:443", "*.unused"];
    let entries: Map<_, _> =
        keys.iter().map(|key| (key.to_string(), json!({ "username": key }))).collect();
    let text =
        "FROM a.example/os\nCOPY --from=exact.example/team/x:1 / /\nport.test/os a.b.example/os";

    let literal = Credentials::from_entries(&entries).unwrap().with_hosts_in(text);

    let added = literal.logins.iter().filter(|(key, _)| !keys.contains(&key.as_str()));
    assert_eq!(
        Vec::from_iter(added.map(|(key, login)| (key.as_str(), login.username.as_str()))),
        [
            ("a.example", "*.example"),
            ("a.example/team", "*.example/team"),
            ("port.test", "port.test:443")
        ]
    );
}
