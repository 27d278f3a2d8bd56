use super::*;

#[test]
fn the_stored_config_holds_no_token_and_no_contents() {
    let mut case = Case::new(&[], json!({}));
    let source = |url: &str| json!({"path": "/a", "contents": {"source": url}});
    let dropin = json!({"name": "a.conf", "contents": "x"});
    case.spec = json!({"kernelArguments": ["nosmt"], "config": {
        "ignition": {"proxy": {"httpProxy": "me:x@proxy.example.com:3128"}},
        "storage": {
            "files": [
                source("https://me:x@example.com/a?token=x#x"),
                source("DATA:,x"),
                {"path": "/b", "append": [{"Source": "data:,x"}, {"source": "s3://bucket/b?x"}]},
            ],
            "luks": [{"clevis": {"custom": {"config": "x"}, "tang": [{"url": "http://tang/?x"}]}}],
        },
        "systemd": {"units": [{"name": "a.service", "contents": "x", "dropins": [dropin]}]},
    }});
    let stored: Value = serde_json::from_str(&text(&case.layer(), STORED)).unwrap();
    assert_eq!(
        stored["spec"],
        json!({"kernelArguments": ["nosmt"], "config": {
            "ignition": {"proxy": {}},
            "storage": {
                "files": [
                    source("https://example.com/a"),
                    {"path": "/a", "contents": {}},
                    {"path": "/b", "append": [{}, {"source": "s3://bucket/b"}]},
                ],
                "luks": [{"clevis": {"tang": [{"url": "http://tang/"}]}}],
            },
            "systemd": {"units": [{"name": "a.service", "dropins": [{"name": "a.conf"}]}]},
        }})
    );
}
