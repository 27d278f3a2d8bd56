//! Kernel arguments and FIPS mode, together with what the foundation sets.

use super::*;

const BASE_FILE: &str = "usr/lib/bootc/kargs.d/base.toml";

fn toml(line: &str) -> String {
    let quoted: Vec<_> = line.split_whitespace().map(|word| format!("{word:?}")).collect();
    format!("kargs = [{}]\n", quoted.join(", "))
}

fn over(base_file: &str, declared: &str) -> Case<'static> {
    let case = Case::new(&[&format!("{BASE_FILE} = {base_file}")], json!({}));
    Case { kernel_arguments: vec![declared.into()], ..case }
}

#[test]
fn declared_arguments_win_over_those_of_the_base() {
    for (base, declared, result) in [
        ("selinux=1", "selinux=0", "selinux=0"),
        ("a=1", "a=2", "a=1 a=2"),
        ("console=ttyS0,9600 console=tty0", "console=ttyS1", "console=tty0 console=ttyS1"),
        ("console=ttyS0,9600", "console=ttyS0,115200", "console=ttyS0,115200"),
        ("console=ttyS0,9600", "console=ttyS0", "console=ttyS0,9600 console=ttyS0"),
        ("default_hugepagesz=1G hugepages=2", "hugepages=4", "default_hugepagesz=1G hugepages=4"),
        ("hugepagesz=2M hugepages=2", "hugepagesz=2M hugepages=4", "hugepagesz=2M hugepages=4"),
        (
            "hugepagesz=2M hugepages=2",
            "hugepagesz=1G hugepages=2",
            "hugepagesz=2M hugepages=2 hugepagesz=1G hugepages=2",
        ),
    ] {
        let layer = over(&toml(&format!("other {base}")), declared).layer();
        let spelled = kargs::spell(&[result.into()]).unwrap().join(" ");
        assert_eq!(text(&layer, KARGS), toml(&spelled), "{declared} over {base}");
        assert_eq!(text(&layer, BASE_FILE), toml("other"));
    }
}

#[test]
fn a_base_file_changes_only_if_it_applies_and_shares_a_group() {
    let only_on =
        |name: &str, line: &str| format!("{}match-architectures = [{name:?}]\n", toml(line));
    for base in [toml("quiet rd.lvm.lv=a"), only_on("s390x", "selinux=1")] {
        assert_eq!(listing(&over(&base, "selinux=0 rd.lvm.lv=b").layer()), [""; 0]);
    }
    let layer = over(&only_on("x86_64", "selinux=1 a"), "selinux=0").layer();
    assert_eq!(text(&layer, BASE_FILE), only_on("x86_64", "a"));
}

#[test]
fn an_order_that_a_host_of_the_base_cannot_get_is_refused() {
    let error = over(&toml("a=1 a=2"), "a=1").error();
    assert!(
        error.contains("base.toml sets `a=1 a=2`") && error.contains("instead of `a=2 a=1`"),
        "{error}"
    );
    assert!(over("kargs = 1", "a").error().contains("base.toml: bootc cannot read it"));
}

#[test]
fn huge_page_arguments_that_the_kernel_ignores_get_a_warning() {
    let layer = over(&toml(""), "hugepagesz=2M hugepages=1 hugepages=2").layer();
    assert!(matches!(&*layer.warnings, [one] if one.contains("hugepages=2 is left out")));
}

#[test]
fn fips_needs_a_prepared_base() {
    let argument = format!("{BASE_FILE} = {}", toml("fips=1"));
    let default = "etc/crypto-policies/config = DEFAULT\n";
    let unit = "usr/lib/systemd/system/fips-crypto-policy-overlay.service = [Unit]";
    let link = "etc/systemd/system/sysinit.target.wants/fips-crypto-policy-overlay.service -> x";
    let cases: [(&[&str], bool); 7] = [
        (&[], false),
        (&[default], false),
        (&[default, &argument], false),
        (&[default, unit], false),
        (&[default, unit, link], true),
        (&["etc/crypto-policies/config = # Comment\nFIPS:OSPP\n"], true),
        (&[&argument], true),
    ];
    for (base, is_prepared) in cases {
        let mut case = Case::new(base, json!({}));
        case.spec["fips"] = true.into();
        match is_prepared {
            true => assert_eq!(text(&case.layer(), KARGS), toml("fips=1")),
            false => assert!(case.error().starts_with("field fips: the base is not prepared")),
        }
        case.stage = Stage::Provisional;
        assert!(case.write().is_ok());
    }
}
