use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_str, json, to_string};

use super::{config, pointers};
use crate::unit::{self, Install};
use crate::{Config, data_url, merge, parse, parse_unchecked, parse_value};

/// Valid configs over so few keys that they often meet.
fn valid_config() -> impl Strategy<Value = Config> {
    let contents = select(vec![
        json!(null),
        json!({"source": "data:,a"}),
        json!({"source": "https://other/a"}),
        json!({"source": "https://h/a", "compression": "gzip"}),
        json!({"source": "https://h/b", "verification": {"hash": format!("sha256-{:064}", 0)}}),
        json!({"source": "https://h/b", "httpHeaders": [{"name": "a", "value": "1"}]}),
    ]);
    let owner = select(vec![json!(null), json!({"id": 1}), json!({"name": "core"})]);
    let entry = (0..4, contents, owner, proptest::option::of(0..2));
    let dropins = btree_map("[ab]\\.conf", "\\[[AB]\\]", 0..3);
    let units = btree_map("[ab]\\.service", (any::<Option<bool>>(), dropins), 0..3);
    (btree_map("/[a-c]", entry, 0..4), units).prop_map(|(entries, units)| {
        let mut storage = json!({"files": [], "directories": [], "links": []});
        for (path, (kind, contents, user, mode)) in entries {
            let (list, entry) = match kind {
                0 => ("links", json!({"path": path, "user": user, "target": "t"})),
                1 => ("directories", json!({"path": path, "user": user, "mode": mode})),
                _ => (
                    "files",
                    json!({"path": path, "user": user, "mode": mode, "contents": contents}),
                ),
            };
            storage[list].as_array_mut().unwrap().push(entry);
        }
        let units = units.into_iter().map(|(name, (enabled, dropins))| {
            let dropins =
                dropins.iter().map(|(name, text)| json!({"name": name, "contents": text}));
            json!({"name": name, "enabled": enabled, "dropins": Vec::from_iter(dropins)})
        });
        config(json!({"storage": storage, "systemd": {"units": Vec::from_iter(units)}}))
    })
}

/// The configs of the render cases, to be damaged.
fn samples() -> Vec<Value> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/data/render");
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    let cases = paths.iter().map(|path| from_str::<Value>(&std::fs::read_to_string(path).unwrap()));
    let inputs = cases.flat_map(|case| case.unwrap()["machineConfigs"].as_array().unwrap().clone());
    inputs.map(|input| input["spec"]["config"].clone()).filter(Value::is_object).collect()
}

/// Replaces one value, or splices `text` into one string.
fn damage(config: &mut Value, place: Index, cut: Index, text: &str, other: Option<Value>) {
    let found = pointers(config);
    let target = config.pointer_mut(place.get::<String>(&found)).unwrap();
    match (target, other) {
        (Value::String(old), None) => {
            old.insert_str(old.floor_char_boundary(cut.index(old.len() + 1)), text)
        }
        (target, other) => {
            *target = other.unwrap_or_else(|| json!([target.clone(), target.clone()]))
        }
    }
}

const HOSTILE: &str = r"([\[\]=\\%/.,;#:\r\n é\x00a-]|base64|data:|Install|\u{feff}){0,12}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn merging_all_at_once_equals_merging_one_by_one(configs in vec(valid_config(), 2..6)) {
        let folded = configs.iter().cloned().reduce(|all, next| merge(vec![all, next])).unwrap();
        let merged = merge(configs);
        prop_assert_eq!(&merged, &folded);
        prop_assert_eq!(parse(&to_string(&merged).unwrap()).unwrap().config, merged);
    }

    #[test]
    fn a_damaged_config_is_refused_or_survives_a_round_trip(
        mut sample in select(samples()),
        damages in vec((any::<Index>(), any::<Index>(), HOSTILE, proptest::option::of(select(vec![
            json!(null), json!(true), json!(-1), json!(u64::MAX), json!(1e300), json!(""), json!([null]), json!({}),
        ]))), 1..3),
    ) {
        for (place, cut, text, other) in damages {
            damage(&mut sample, place, cut, &text, other);
        }
        let unchecked = parse_unchecked(&sample.to_string());
        if let Ok(parsed) = parse_value(sample) {
            prop_assert!(unchecked.is_some());
            prop_assert_eq!(parse(&to_string(&parsed.config).unwrap()).unwrap().config, parsed.config);
        }
    }

    #[test]
    fn no_text_breaks_the_unit_or_url_parsers(text in HOSTILE) {
        let unit = format!("[Install]\nAlso=first\n{text}");
        prop_assert_eq!(&Install::read([unit.as_str()]).also[0], "first");
        prop_assert!(unit::check(&unit).err().is_none_or(|error| error.line > 2));
        let decoded = data_url::decode(&format!("data:{text}")).unwrap_or_default();
        prop_assert!(decoded.len() <= text.len());
    }
}
