//! The recorded cases, sent directly.

use super::*;

/// Respells quantities canonically, and drops what the cases' README says not to compare.
fn comparable(value: &Value, is_quantity: bool) -> Value {
    let field = |(key, value): (&String, &Value)| {
        let is_note = key.starts_with(ORIGINAL_REQUEST_PREFIX);
        let value = comparable(value, is_note || key == "cpu" || key == "memory");
        (value != json!({}) && !(is_note && value == "0")).then(|| (key.clone(), value))
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(field).collect(),
        Value::Array(items) => items.iter().map(|item| comparable(item, false)).collect(),
        Value::String(text) if is_quantity => {
            text.parse().map_or(text.clone(), |it: Quantity| it.to_string()).into()
        }
        other => other.clone(),
    }
}

#[test]
fn all_recorded_cases_give_the_right_pod() {
    let cases = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../test/data/override/cases.jsonl"
    ));
    let cases: Vec<Value> = cases.unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 317);
    for case in cases {
        let (description, expected) =
            (&case["description"], case.get("correct").unwrap_or(&case["expected"]));
        let policy = from_value(case["config"].clone()).unwrap();
        assert_eq!(
            validate_cluster(&policy).is_err(),
            expected.get("error").is_some(),
            "{description}"
        );
        if expected.get("error").is_some() {
            continue;
        }
        let ranges: Vec<_> =
            case["limitRanges"].as_array().unwrap().iter().map(|it| it["spec"].clone()).collect();
        let result = if case["namespaceLabels"][OPT_IN_LABEL] == "true" {
            pass(&case["pod"], &case["config"], &ranges).0
        } else {
            case["pod"].clone()
        };
        assert_eq!(comparable(&result, false), comparable(expected, false), "{description}");
    }
}
