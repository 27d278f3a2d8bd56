use serde_json::{Value, json, to_value};

use super::{config, storage};
use crate::merge;

fn merged(layers: impl IntoIterator<Item = Value>) -> Value {
    let merged = merge(layers.into_iter().map(config).collect());
    merged.validate().unwrap();
    to_value(merged).unwrap()
}

/// Merges the values that several configs give one field of one file.
fn merged_field(field: &str, layers: impl IntoIterator<Item = Value>) -> Value {
    let file = |value| storage("files", json!({"path": "/a", field: value}));
    merged(layers.into_iter().map(file))["storage"]["files"][0][field].take()
}

#[test]
fn an_entry_of_another_kind_cuts_off_what_came_before() {
    let result = merged([
        json!({"storage": {"files": [{"path": "/a", "mode": 1}, {"path": "/b"}]}}),
        storage("directories", json!({"path": "/a"})),
        storage("files", json!({"path": "/a"})),
    ]);
    assert_eq!(result["storage"], json!({"files": [{"path": "/b"}, {"path": "/a"}]}));

    let result = merged([
        json!({"kernelArguments": {"shouldExist": ["a", "b"]}}),
        json!({"kernelArguments": {"shouldNotExist": ["a"]}}),
    ]);
    assert_eq!(result["kernelArguments"], json!({"shouldExist": ["b"], "shouldNotExist": ["a"]}));
}

#[test]
fn a_header_without_a_value_removes_the_earlier_one() {
    let headers = |list: Value| json!({"source": "https://h/", "httpHeaders": list});
    let header = |name, value| json!({"name": name, "value": value});
    let layers = [
        json!([header("a", "1"), header("b", "1")]),
        json!([{"name": "a"}]),
        json!([header("a", "2")]),
    ];
    let expected = headers(json!([header("b", "1"), header("a", "2")]));
    assert_eq!(merged_field("contents", layers.map(headers)), expected);
}

#[test]
fn what_describes_a_source_goes_only_when_it_is_replaced() {
    let verification = json!({"hash": format!("sha256-{}", "0".repeat(64))});
    let headers = json!([{"name": "a", "value": "1"}]);
    let first = json!({"source": "https://h/", "compression": "gzip", "httpHeaders": headers,
        "verification": verification});
    for (later, expected) in [
        (json!({}), first.clone()),
        (json!({"source": "https://h/", "compression": "gzip"}), first.clone()),
        (json!({"source": "https://h/"}), json!({"source": "https://h/", "httpHeaders": headers})),
        (
            json!({"source": "https://H:443/b"}),
            json!({"source": "https://H:443/b", "httpHeaders": headers}),
        ),
        (json!({"source": "https://other/"}), json!({"source": "https://other/"})),
        (json!({"source": "https://h:8443/"}), json!({"source": "https://h:8443/"})),
        (json!({"source": "http://h/"}), json!({"source": "http://h/"})),
        (json!({"source": "data:,a"}), json!({"source": "data:,a"})),
    ] {
        assert_eq!(merged_field("contents", [first.clone(), later]), expected);
    }
}

#[test]
fn a_later_owner_replaces_an_earlier_one() {
    let (by_id, by_name) = (json!({"id": 0}), json!({"name": "core"}));
    assert_eq!(merged_field("user", [by_id.clone(), by_name.clone()]), by_name);
    assert_eq!(merged_field("group", [by_name, by_id.clone()]), by_id);
}
