use fastrand::Rng;
use linux_kernel_cmdline::utf8::Cmdline;

use super::console::Consoles;
use super::huge_pages::HugePages;
use super::*;

fn arguments(text: &str) -> Vec<Argument> {
    argument::split(text).unwrap()
}

fn spelled(text: &str) -> String {
    spell(&[text.into()]).unwrap().join(" ")
}

fn means_the_same(a: &[Argument], b: &[Argument]) -> bool {
    let groups = group::partition(&[a, b].concat()).into_keys();
    groups.into_iter().all(|group| group.means_the_same(&group.members(a), &group.members(b)))
}

/// Up to eight of `words`, with repeats.
fn random(rng: &mut Rng, words: &str) -> String {
    let words: Vec<_> = words.split_whitespace().collect();
    (0..rng.usize(..=8)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ")
}

const HUGE_PAGES: &str = "hugepagesz=2M hugepagesz=1G hugepagesz=2048kB hugepagesz=32M \
    hugepagesz=3M default_hugepagesz=1G default_hugepagesz=2M hugepages=0 hugepages=1 hugepages=1 \
    hugepages=8 hugepages=0:1,1:8 hugepages=x";
const CONSOLES: &str = "console=tty0 console=tty1 console=ttyS0 console=ttyS0,9600 \
    console=ttyS0,115200n8 console=\"ttyS1\" console=1 console=hvc0 console=null \
    console=uart8250,io,0x3f8";
const KNOWN_KEYS: &str = "selinux=0 selinux=1 ro rw sysctl.a.b=1 sysctl.a.b=2 rd.lvm.lv=a \
    rd.lvm.lv=b rd.lvm.lv=c nosmt";
const OTHER_KEYS: &str = "a-b=1 a_b=\"1\" \"a_b=2\" a_b=3 a_b a_b= c=1 c=2 quiet loglevel=3 debug";

#[test]
fn spellings_are_stable() {
    for (declared, expected) in [
        ("nosmt a=1 b a=2 nosmt", "nosmt a=1 b a=2"),
        ("a=1 a=2 a=1", "a=2 a=1"),
        ("selinux=1 quiet selinux=0", "selinux=0 quiet"),
        ("hugepages=16", "hugepages=16"),
        ("hugepagesz=2M hugepages=16", "hugepagesz=2M hugepages=016"),
        (
            "default_hugepagesz=1GB hugepages=4",
            "default_hugepagesz=1G hugepagesz=1G hugepages=0004",
        ),
        (
            "hugepagesz=2M hugepages=1 hugepagesz=1G hugepages=1",
            "hugepagesz=2Mx1 hugepages=001 hugepagesz=1Gx1 hugepages=00001",
        ),
        (
            "hugepages=9 hugepagesz=1G hugepages=1",
            "hugepages=9 hugepagesz=1Gx1+9 hugepages=00001+9",
        ),
        (
            "console=tty0 console=ttyS0,115200",
            "console=tty0 console=ttyS0,115200 console=ttyS0,115200,m6c12558d0",
        ),
    ] {
        assert_eq!(spelled(declared), expected);
    }
}

#[test]
fn huge_pages_are_read_as_the_kernel_reads_them() {
    let read = |text: &str| {
        let long = text.replace("d=", "default_hugepagesz=").replace(" s=", " hugepagesz=");
        HugePages::read(&arguments(&long.replace("n=", "hugepages=")))
    };
    for (odd, plain, ignored) in [
        (" s=0x200000 n=010", " s=2M n=10", 0),
        (" s=2048kB n=4x", " s=2M n=4", 0),
        (" s=010M n=4", " s=8M n=4", 0),
        ("n=4 d=1G", "d=1G s=1G n=4", 0),
        (" s=1G n=4 d=1G", "d=1G n=4", 0),
        (" s=2M d=1G n=4", "d=1G n=4 s=2M", 0),
        (" s=1G s=2M d=1G n=4", "d=1G s=2M n=4", 0),
        (" s=2M n=1 n=2", " s=2M n=1", 1),
        (" s=2M n=1 s=2M n=2", " s=2M n=1", 2),
        ("d=1G n=1 s=1G n=2 d=2M", "d=1G n=1", 3),
        (" s=3M n=1 s=2M n=0:1,x", " s=2M", 3),
    ] {
        assert_eq!((read(odd).0, read(odd).1.len()), (read(plain).0, ignored), "{odd}");
    }
    assert_ne!(read("n=4 s=1G").0, read(" s=1G n=4").0);
}

#[test]
fn consoles_are_read_as_the_kernel_reads_them() {
    for (a, b, is_same) in [
        ("tty0 ttyS0 hvc0", "ttyS0 tty0 hvc0", true),
        ("ttyS0,9600 ttyS0,115200", "0,9600", true),
        ("null", "ttynull", true),
        ("tty0 ttyS0", "ttyS0 tty0", false),
        ("ttyS0 ttyS1 tty0", "ttyS1 ttyS0 tty0", false),
        ("ttyS0,9600", "ttyS0", false),
    ] {
        let list = |text: &str| arguments(&format!(" {text}").replace(' ', " console="));
        assert_eq!(Consoles::read(&list(a)) == Consoles::read(&list(b)), is_same, "{a} and {b}");
    }
}

/// Compares with the crate that bootc itself uses to compare, add and remove arguments.
#[test]
fn the_update_rule_agrees_with_bootcs_parser() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let [host, from, to] = [(); 3].map(|()| random(&mut rng, OTHER_KEYS));
        let (mut expected, old, new) =
            (Cmdline::from(&host), Cmdline::from(&from), Cmdline::from(&to));
        for gone in old.iter().filter(|it| new.iter().all(|other| other != *it)) {
            expected.remove_exact(&gone);
        }
        expected.extend(new.iter().filter(|it| old.iter().all(|other| other != *it)));
        let ours = bootc::update(&arguments(&host), &arguments(&from), &arguments(&to));
        assert_eq!(texts(&ours), expected.iter_str().collect::<Vec<_>>(), "{host}: {from} to {to}");
    }
}

#[test]
fn declared_spellings_would_go_wrong() {
    for (from, to) in [
        ("", "hugepagesz=2M hugepages=1 hugepagesz=1G hugepages=1"),
        ("hugepagesz=2M hugepages=4", "hugepagesz=1G hugepages=4"),
        ("console=tty0 console=ttyS0", "console=tty1 console=ttyS0"),
        ("selinux=0 selinux=1", "selinux=1 selinux=0"),
    ] {
        let wanted = arguments(to);
        assert!(!means_the_same(&bootc::switch(&arguments(from), &wanted), &wanted), "{to}");
        let host = bootc::switch(&arguments(&spelled(from)), &arguments(&spelled(to)));
        assert!(means_the_same(&host, &wanted), "{to}");
    }
}

/// The host starts on literal images, which may already have left its arguments out of order.
#[test]
fn known_groups_are_right_after_any_series_of_updates() {
    let mut rng = Rng::with_seed(2);
    for words in [HUGE_PAGES, CONSOLES, KNOWN_KEYS].repeat(300) {
        let [first, mut image] = [(); 2].map(|()| arguments(&random(&mut rng, words)));
        let mut host = bootc::switch(&first, &image);
        let mut history = vec![("literal".to_owned(), texts(&image))];
        for _ in 0..5 {
            let declared = random(&mut rng, words);
            let (wanted, next) = (arguments(&declared), arguments(&spelled(&declared)));
            assert!(means_the_same(&bootc::install(&next), &wanted), "{declared}");
            host = bootc::update(&host, &image, &next);
            assert!(means_the_same(&host, &wanted), "{} for {declared}", line(&host));
            assert_eq!(check_updates(&history, &[declared]), Ok(()));
            history.push(("spelled".into(), texts(&next)));
            image = next;
        }
    }
}

#[test]
fn the_declared_console_wins_over_an_installers() {
    let installed = arguments("console=tty0 console=ttyS0");
    let host = bootc::update(&installed, &[], &arguments(&spelled("console=tty0")));
    assert!(means_the_same(&host, &arguments("console=ttyS0 console=tty0")));
}

/// A pool whose nodes each take an image or skip it, and whose user does what a refusal says.
#[test]
fn accepted_changes_are_right_and_a_refusals_steps_are_accepted() {
    let (mut rng, mut refusals) = (Rng::with_seed(3), 0);
    for _ in 0..200 {
        let mut history: Vec<(String, Vec<String>)> = Vec::new();
        let mut nodes = vec![(Vec::new(), Vec::new()); 3];
        for round in 0..6 {
            let declared = random(&mut rng, OTHER_KEYS);
            let mut roll = |history: &mut Vec<_>, name: String, declared: &str, to_all: bool| {
                assert_eq!(check_updates(history, &[declared.into()]), Ok(()));
                let next = arguments(&spelled(declared));
                for (host, image) in nodes.iter_mut().filter(|_| to_all || rng.bool()) {
                    (*host, *image) = (bootc::update(host, image, &next), next.clone());
                    assert!(means_the_same(host, &arguments(declared)), "{}", line(host));
                }
                history.push((name, texts(&next)));
            };
            if let Err(refusal) = check_updates(&history, std::slice::from_ref(&declared)) {
                refusals += 1;
                let between = |start, end| {
                    refusal.cause.split_once(start).unwrap().1.split_once(end).unwrap().0
                };
                let removed = arguments(between("(1) remove `", "`"));
                let mut interim = arguments(&declared);
                interim.retain(|argument| !removed.contains(argument));
                roll(&mut history, format!("interim-{round}"), &line(&interim), true);
                let deleted: Vec<_> = between("(3) delete ", ", (4)").split(", ").collect();
                history.retain(|(name, _)| !deleted.contains(&name.as_str()));
            }
            roll(&mut history, format!("build-{round}"), &declared, false);
        }
    }
    assert!(refusals > 200, "{refusals}");
}

#[test]
fn a_refusal_names_the_result_and_the_steps() {
    let build = |name: &str, text: &str| (format!("MachineOSBuild {name}"), vec![text.to_owned()]);
    let history = [build("one", "a=1 a=2"), build("two", "nosmt")];
    assert_eq!(
        check_updates(&history, &["a=3 a=2 nosmt".into()]).unwrap_err().to_string(),
        "kernelArguments: bootc does not reorder the arguments that a host already has, so an \
         update from an image that MachineOSBuild one records would give `a=2 a=3` instead of `a=3 a=2`. If \
         only one of these values counts, declare only that value. Otherwise: (1) remove `a=2`, \
         (2) wait until every node runs the resulting image, (3) delete MachineOSBuild one, (4) \
         put back what you removed"
    );
}

#[test]
fn lists_that_no_host_can_get_are_refused() {
    let long: String = (0..400).map(|number| format!("a{number} ")).collect();
    for (declared, cause) in [("a -- b", "stops reading"), (&long, "would cut off")] {
        assert!(spell(&[declared.into()]).unwrap_err().cause.contains(cause));
        assert!(literal(&[declared.into()]).is_ok());
    }
}

#[test]
fn a_host_lacks_only_the_arguments_that_its_kernel_would_not_see() {
    let line = "BOOT_IMAGE=/a ro \"a-b=c d\" e=\"f\" g=1 h=\"unclosed i\n";
    for (file, expected) in [
        (r#"kargs = ['a_b="c d"', "e=f ro"]"#, &[][..]),
        (r#"kargs = ["g=2", "g", "d", "i"]"#, &["g=2", "g", "d", "i"]),
        ("kargs = ['x']\nmatch-architectures = ['aarch64']", &[]),
        ("kargs = ['x']\nmatch-architectures = ['aarch64', 'x86_64']", &["x"]),
    ] {
        assert_eq!(missing(file, "x86_64", line).unwrap(), expected, "{file}");
    }
    assert!(missing("kargs = 1", "x86_64", line).unwrap_err().starts_with("bootc cannot read it"));
}
