use serde_json::json;

use super::{storage, versioned};
use crate::{Config, ModeFindings, merge, parse};

fn with_mode(version: &str, list: &str, path: &str, mode: u32) -> Config {
    versioned(version, storage(list, json!({"path": path, "mode": mode}))).unwrap().config
}

/// The first message about a mode, or else an empty text.
fn message(version: &str, list: &str, mode: u32) -> String {
    let errors = match versioned(version, storage(list, json!({"path": "/a", "mode": mode}))) {
        Ok(parsed) => {
            let ModeFindings { errors, doubtful } = parsed.check_modes();
            errors.into_iter().chain(doubtful.into_iter().map(|it| it.finding)).collect()
        }
        Err(invalid) => invalid.errors,
    };
    errors.first().map(ToString::to_string).unwrap_or_default()
}

#[test]
fn a_mode_typed_in_decimal_is_refused_with_the_right_number() {
    let files = [
        400, 440, 444, 500, 544, 550, 555, 600, 640, 644, 664, 666, 700, 744, 755, 777, 2755, 4755,
    ];
    let directories = [500, 555, 644, 700, 711, 750, 755, 770, 775, 777, 1777, 2770, 2775];
    for version in ["3.2.0", "3.6.0"] {
        for (list, modes) in [("files", &files[..]), ("directories", &directories)] {
            for &mode in modes {
                let right = u32::from_str_radix(&mode.to_string(), 8).unwrap();
                let error = message(version, list, mode);
                assert!(error.starts_with(&format!("storage.{list}[0].mode: ")), "{mode}: {error}");
                assert!(error.ends_with(&format!("write {right}")), "{error}");
            }
        }
    }
}

#[test]
fn modes_that_people_mean_pass() {
    let plain = [
        0, 0o200, 0o400, 0o440, 0o444, 0o500, 0o555, 0o600, 0o604, 0o640, 0o644, 0o660, 0o664,
        0o666, 0o700, 0o711, 0o744, 0o750, 0o755, 0o770, 0o775, 0o777,
    ];
    let special = [0o1777, 0o1770, 0o1733, 0o2755, 0o2770, 0o2775, 0o4755, 0o4750, 0o4111, 0o6755];
    for list in ["files", "directories"] {
        for mode in plain.into_iter().chain(special) {
            assert_eq!(message("3.6.0", list, mode), "", "{mode:o}");
        }
    }
    assert!(message("3.5.0", "files", 0o4755).ends_with("need ignition.version 3.6.0"));
    assert!(message("3.5.0", "directories", 0o1777).ends_with("need ignition.version 3.6.0"));
}

#[test]
fn special_bits_count_only_where_version_3_6_set_them() {
    let old = with_mode("3.5.0", "directories", "/old", 0o1777);
    let plain = with_mode("3.6.0", "files", "/new", 0o755);
    let setuid = with_mode("3.6.0", "files", "/new", 0o4755);
    assert_eq!(plain, with_mode("3.5.0", "files", "/new", 0o755));
    for (configs, version, directory, file) in [
        (vec![old.clone(), plain.clone()], "3.5.0", 0o1777, 0o755),
        (vec![setuid.clone(), old.clone()], "3.6.0", 0o777, 0o4755),
        (vec![old, setuid, plain], "3.5.0", 0o777, 0o755),
    ] {
        let merged = merge(configs);
        assert_eq!(merged.ignition.version, version);
        assert_eq!(merged.storage.directories[0].mode, Some(directory));
        assert_eq!(merged.storage.files[0].mode, Some(file));
        assert_eq!(parse(&json!(merged).to_string()).unwrap().config, merged);
    }
}
