use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

#[test]
fn names_a_build_as_the_go_original_does() {
    let base = "registry.example.com/os/base@sha256:8db21e5796aaa371e9fab391be4f0d935ad0cf73c85ad48d8176a529bd4dfa58";
    let documents = [
        json!({"name": "rendered-worker-b04c4b1d1b7afce4626e81bd4eb86b21"}),
        json!({
            "containerFile": null,
            "imageBuilder": {"imageBuilderType": "Job"},
            "machineConfigPool": {"name": "worker"},
            "renderedImagePushSecret": {"name": "push-worker"},
            "renderedImagePushSpec": "registry.example.com/os/layered:latest",
        }),
        json!({"BaseOSContainerImage": base, "BaseOSExtensionsContainerImage": "", "OSImageURL": "", "ReleaseVersion": "4.22.0"}),
    ];
    assert_eq!(name_hash(documents.iter().map(to_string)), "baafd6ad669ba64035e6252f023dbb56");
}

#[test]
fn each_string_takes_the_first_style_that_fits() {
    for (text, written) in [
        ("a\nb\n", "|\n  a\n  b"),
        (" a\n\nb", "|2-\n   a\n\n  b"),
        ("a\n\n", "|+\n  a\n"),
        ("a \nb", r#""a \nb""#),
        ("\t\u{1}\u{1f600}", r#""\t\x01\U0001F600""#),
        ("", r#""""#),
        ("on", r#""on""#),
        ("0x_1f", r#""0x_1f""#),
        ("12:30", r#""12:30""#),
        ("2024-2-29", r#""2024-2-29""#),
        ("2023-2-29", "2023-2-29"),
        ("1e999", "1e999"),
        ("a: 'b'", "'a: ''b'''"),
        ("-", "'-'"),
        ("-a", "-a"),
        ("<é&>", "<é&>"),
    ] {
        assert_eq!(to_string(&json!({"k": text})), format!("k: {written}\n"));
    }
}

#[test]
fn a_line_folds_at_the_first_space_past_80_characters() {
    let word = "é".repeat(77);
    assert_eq!(to_string(&json!({"k": format!("{word} a b")})), format!("k: {word} a\n  b\n"));
    assert_eq!(
        to_string(&json!({"k": format!("{word}\t  a")})),
        format!("k: \"{word}\\t\n  \\ a\"\n")
    );
}

#[test]
fn keys_sort_digits_by_value_and_letters_last() {
    let map = json!({"a10": 0, "a2": 0, "aB": 0, "a_": 0, "a": 0});
    assert_eq!(to_string(&map), "a: 0\na_: 0\na2: 0\na10: 0\naB: 0\n");
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let value = from_str(
        "[0644, 0o644, 0x1F, 1_000, 1e3, 0.5, 089, yes, Off, 'on', ~, 2024-01-01, 1:30, !!str 1]",
    );
    assert_eq!(
        value,
        Ok(json!([
            420,
            420,
            31,
            1000,
            1000,
            0.5,
            89,
            true,
            false,
            "on",
            null,
            "2024-01-01",
            "1:30",
            "1"
        ]))
    );
}

#[test]
fn scalars_that_serde_saphyr_would_take_differently_follow_kubectl() {
    let text = "a: [nO, tRUE, nULL, 1e999, 1__0, &x 0644, *x, !!int '7', !Ref b, \"\\L\\L\", é, 1]\n\
                on: |-\n  12\nempty:\nanchored: &y\n? bare\nflow: {k, l: }\n";
    let a =
        json!(["nO", "tRUE", "nULL", "1e999", 10, 420, 420, 7, "b", "\u{2028}\u{2028}", "é", 1]);
    let expected = json!({"a": a, "true": "12", "empty": null, "anchored": null, "bare": null,
        "flow": {"k": null, "l": null}});
    assert_eq!(from_str(text), Ok(expected));
    assert_eq!(from_str("# only a comment\n"), Ok(Value::Null));
    assert_eq!(from_str(r#"{"a":"\ud83d\ude00\/","b":1.0}"#), Ok(json!({"a": "😀/", "b": 1})));
}

#[test]
fn a_comment_needs_no_space_after_a_quote_or_a_bracket() {
    let text = "a: \"é\"# one\nb: ['x'#two\n  ]#three\nc: |#four\n  \"y\"#z\nd: 0644\ne: f#g\n";
    let expected = json!({"a": "é", "b": ["x"], "c": "\"y\"#z\n", "d": 420, "e": "f#g"});
    assert_eq!(from_str(text), Ok(expected));
}

#[test]
fn any_line_end_gives_the_same_values_and_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "a: 1\n---\n# note\nb: |\n  x\n  y\nc: 2\n".replace('\n', end);
        let document = read(text.as_bytes()).unwrap().remove(1);
        assert_eq!(document.value(), json!({"b": "x\ny\n", "c": 2}));
        assert_eq!(document.root().line_of("c"), 7);
    }
}

#[test]
fn syntax_that_only_yaml_1_1_allows_is_read() {
    let value = from_str("a: [\nx\n]\nb: 'x\ny'\nc:\td\ne: |\n  last");
    assert_eq!(value, Ok(json!({"a": ["x"], "b": "x y", "c": "d", "e": "last\n"})));
}

#[test]
fn a_merge_replaces_earlier_keys_and_yields_to_later_ones() {
    let value = from_str(
        "- &one {a: 1, b: 1, c: 1}\n- &two {c: 2, d: 2}\n- {a: 0, <<: [*one, *two], b: 0}\n",
    )
    .unwrap();
    assert_eq!(value[2], json!({"a": 1, "b": 0, "c": 1, "d": 2}));
}

#[test]
fn fields_know_their_lines() {
    let yaml = "# note\n---\n---\nspec:\n  files:\n  - path: a\n\n  - mode: 1\n    Path: b\n";
    let json = "{}\n\n{\n\t\"spec\": {\n\t\t\"files\": [\n{},\n\n{\n\"path\": 1}]}}";
    for text in [yaml, json] {
        let document = read(text.as_bytes()).unwrap().pop().unwrap();
        assert_eq!(document.root().line_of("spec.files[1].path"), 9, "{text}");
        assert_eq!(document.root().line_of("spec.files[1].absent"), 8, "{text}");
    }
}

#[test]
fn null_is_an_empty_document_in_json_too() {
    assert_eq!(from_str("{\"a\": 1}\nnull\n"), Ok(json!({"a": 1})));
}

#[test]
fn a_repeated_key_wins_and_is_reported() {
    let document = read(b"a: 1\nb: 2\na: 3\n").unwrap().remove(0);
    assert_eq!(document.value(), json!({"a": 3, "b": 2}));
    assert_eq!(document.root().repeated_keys(), [(3, "a".to_owned())]);
}

#[test]
fn bad_input_is_refused_with_its_line_and_cause() {
    let bomb: String =
        (1..40).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    let tower: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let mut wrong = Vec::new();
    for (input, line, cause) in [
        (format!("a0: &a0 x\n{bomb}").into_bytes(), 12, "aliases expand"),
        (format!("a0: &a0 x\n{tower}").into_bytes(), 101, "levels deep"),
        ("- ".repeat(100_000).into_bytes(), 1, "levels deep"),
        (vec![b' '; MAX_BYTES + 1], 1, "larger than 64 MiB"),
        (b"a: &a [*a]".to_vec(), 1, "complete &a"),
        (b"a: 1\nb: caf\xe9\n".to_vec(), 2, "not UTF-8"),
        (b"a: 1\n\0b: 2\n".to_vec(), 2, "not UTF-8"),
        (b"a: 1\n---\nb: .inf\n".to_vec(), 3, "not a finite number"),
        (b"a: {{ b }}\n".to_vec(), 1, "template"),
        (b"a: 1\nb: \x1b\n".to_vec(), 2, "U+001B"),
        (b"a:\n\tb: 1\n".to_vec(), 2, "not tabs"),
        (b"a:\n  b: 1\n\n\tc: 2\n".to_vec(), 4, "not tabs"),
        ("a:\u{a0}1\nb: 2\n".into(), 2, "no-break space"),
        (b"```yaml\na: 1\n```\n".to_vec(), 1, "Markdown fence"),
        (b"{\n// note\n\"a\": 1}".to_vec(), 2, "not start a comment"),
        (b"// note\n{\n\"a\": 1}".to_vec(), 3, "not start a comment"),
        (b"%YAML 1.1\n---\na: 1\n".to_vec(), 2, "remove the directive"),
        (b"a: 1\n...\nb: 2\n".to_vec(), 3, "write --- between"),
        ("a:\n  b: 1\n\u{feff}---\nc: 2\n".into(), 3, "byte-order mark"),
        ("a: 1\nb: \u{fffe}\n".into(), 2, "U+FFFE"),
        ("---\n".repeat(200_000).into_bytes(), 100_001, "100000 documents"),
        (b"{\"a\": 1, // one, two\n\"b\": 2}".to_vec(), 1, "not start a comment"),
        (b"a: 1\n--- {b: 2}\n".to_vec(), 2, "holds only ---"),
    ] {
        let error = read(&input).err();
        if !error.as_ref().is_some_and(|e| e.line == line && e.cause.contains(cause)) {
            wrong.push(format!("line {line}: {cause}, not {error:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_broken_document_hides_no_other() {
    let lines = |text: &str| -> Vec<_> {
        let each = read_each(text.as_bytes()).into_iter();
        each.map(|read| read.map(|document| document.root().line_of("a")).map_err(|e| e.line))
            .collect()
    };
    assert_eq!(lines("a: 1\n---\na: b: c\n---\na: 3\n---\n\u{1}"), [Ok(1), Err(3), Ok(5), Err(7)]);
    assert_eq!(lines(&"a: b: c\n---\n".repeat(1000)).len(), 20);
}

fn any_text() -> impl Strategy<Value = String> {
    prop_oneof![
        "[ a\n]{0,12}",
        "[-+0-9_.:eExob]{0,8}",
        "[ -~]{0,5}",
        "[ a-cé'\"\\\\\t]{70,200}",
        "[ a-f']{70,200}",
        any::<Vec<char>>().prop_map(String::from_iter),
    ]
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<i32>().prop_map(|n| Value::from(f64::from(n) + 0.25)),
        6 => any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back(value in any_value()) {
        let value = json!({"root": value});
        let text = to_string(&value);
        prop_assert_eq!(from_str(&text), Ok(value.clone()), "{}", text);
        prop_assert_eq!(from_json(&value.to_string()).unwrap(), text);
        prop_assert_eq!(from_str(&value.to_string()), Ok(value));
    }

    #[test]
    fn whatever_is_read_can_be_written(text in "([-?:,#&*!|>'\"%\\[\\]{} \\\\\n\r\ta0xé]|<<|---){0,24}") {
        for document in read(text.as_bytes()).unwrap_or_default() {
            let value = json!({"root": document.value()});
            prop_assert_eq!(from_str(&to_string(&value)), Ok(value));
        }
    }
}

#[test]
fn a_first_character_that_starts_like_a_byte_order_mark_is_text() {
    assert_eq!(from_str("\u{ff21}: 1").unwrap(), json!({"\u{ff21}": 1}));
}
