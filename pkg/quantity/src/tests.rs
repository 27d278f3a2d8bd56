use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn prints_the_canonical_spelling() {
    for (text, canonical) in [
        ("0Gi", "0"),
        ("-0", "0"),
        ("0e2000000000", "0"),
        ("1000m", "1"),
        ("+1.", "1"),
        (".5", "500m"),
        ("1.5", "1500m"),
        ("-1.5", "-1500m"),
        ("007", "7"),
        ("1000", "1k"),
        ("1024", "1024"),
        ("1000E", "1000E"),
        ("1024Mi", "1Gi"),
        ("0.5Gi", "512Mi"),
        ("1.5Ki", "1536"),
        ("0.1Gi", "107374182400m"),
        ("0.9765625Ki", "1k"),
        ("8Ei", "9223372036854775807"),
        ("99999999999999999999999999999999999999999Ei", "9223372036854775807"),
        ("0.000000000000000000867361737988403547205962240695953369140625Ei", "1"),
        ("0.000000000000000000867361737988403547205962240695953369140626Ei", "1000000001n"),
        ("5e8", "500e6"),
        ("5E-1", "500e-3"),
        ("1e+2", "100"),
        ("1e27", "1e27"),
        ("0.1n", "1n"),
        ("-0.1n", "-1n"),
        ("1e-2000000000", "1e-9"),
    ] {
        assert_eq!(quantity(text).to_string(), canonical, "{text}");
    }
}

#[test]
fn refuses_what_is_no_quantity() {
    for (texts, error) in [
        (&["", "Gi", ".", "-", "--1", " 1", "٣"][..], ParseError::NoNumber),
        (
            &["1K", "1gi", "1 Gi", "1e", "1e1.5", "1.2.3", "1é", "1e9999999999"],
            ParseError::UnknownSuffix,
        ),
        (&["1e28", "-1e28", "1e2000000000", "1000000001E"], ParseError::OutOfRange),
        (&[&"0".repeat(257)], ParseError::TooLong),
    ] {
        for text in texts {
            assert_eq!(text.parse::<Quantity>(), Err(error), "{text}");
        }
    }
}

#[test]
fn rounds_away_from_zero() {
    assert_eq!((quantity("100u").millis(), quantity("-100u").millis()), (1, -1));
    assert_eq!((quantity("0.1Gi").units(), quantity("2").units()), (107_374_183, 2));
}

#[test]
fn compares_by_value_and_saturates() {
    assert_eq!(quantity("1Ki"), quantity("1.024e3"));
    assert!(quantity("1G") < quantity("1Gi"));
    assert_eq!(Quantity::from_millis(i128::MIN, Format::Decimal), quantity("-1e27"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

    #[test]
    fn printing_loses_nothing(text in r"[+-]?[0-9]{1,8}(\.[0-9]{0,30})?([numkMGTPE]|[KMGTPE]i|e-?[0-9])?") {
        let printed = quantity(&text).to_string();
        prop_assert_eq!(quantity(&printed), quantity(&text));
    }

    #[test]
    fn no_text_causes_a_panic(text in r"[0-9.+eEKi\-é]{0,60}") {
        if let Ok(parsed) = text.parse::<Quantity>() {
            prop_assert!(parsed.millis().abs() <= 10_i128.pow(30));
        }
    }
}
