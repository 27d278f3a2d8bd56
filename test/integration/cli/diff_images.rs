//! `machinist diff` of two images.

use machinist_harness::{Entry, Image, Registry};

use super::*;

#[tokio::test]
async fn two_images_are_compared_with_their_bases_and_secrets_stay_hidden() {
    let (desk, registry) = (Desk::offline(), Registry::start().await);
    let host = registry.host();
    let base = async |tag: &str, kernel: &str, more: &[Entry]| {
        let files = [
            Entry::dir(&format!("/usr/lib/modules/{kernel}")),
            Entry::file(&format!("/usr/lib/modules/{kernel}/vmlinuz"), kernel),
            Entry::file("/usr/bin/openssl", kernel),
        ];
        let image = Image::minimal_os().layer(&files).layer(more);
        registry.push(&format!("base:{tag}"), &image).await
    };
    let old_base = base("1", "6.1", &[Entry::file("/usr/bin/telnet", "")]).await;
    let new_base = base("2", "6.2", &[Entry::file("/usr/bin/ssh", "")]).await;
    let build = |tag: &str, base: &str, text: &str| {
        let file = |path, mode: u32, prefix| json!({"path": path, "mode": mode, "contents": {"source": format!("data:,{prefix}{text}%0A")}});
        let files = [
            file("/etc/motd", 0o644, ""),
            file("/etc/token", 0o600, "hunter-"),
            file("/var/lib/app/settings", 0o644, "level-"),
            file("/var/lib/app/token", 0o600, "hunter-"),
        ];
        let config = machine_config("50-all", json!({"config": {"storage": {"files": files}}}));
        desk.write_yaml("config.yaml", &[config]);
        let flags =
            format!("--base-image {base} --push {host}/os:{tag} --insecure-registry {host}");
        desk.run(&format!("build -f config.yaml --pool worker {flags}")).exits(0);
    };
    build("first", &old_base, "one");
    build("edited", &old_base, "two");
    build("updated", &new_base, "two");
    let diff = |old: &str, new: &str| {
        desk.run(&format!("diff {host}/{old} {host}/{new} --insecure-registry {host}"))
    };

    assert_eq!(diff("os:first", "os:first").exits(0), "");
    let before = registry.requests().len();
    let run = diff("os:first", "os:edited");
    assert_holds(run.exits(1), "changed file /etc/motd\n@@ -1 +1 @@\n-one\n+two\n");
    assert_holds(
        &run.stdout,
        "changed file /var/lib/app/settings\n@@ -1 +1 @@\n-level-one\n+level-two\n",
    );
    assert_holds(&run.stdout, "changed file /var/lib/app/token\n contents: changed, and hidden");
    assert_holds(&run.stdout, "The files below the config layer are the same.");
    for hidden in ["hunter", "/usr/lib/machinist", "image base"] {
        assert!(!run.stdout.contains(hidden), "{}", run.stdout);
    }
    // Two configs and two config layers.
    let requests = registry.requests().split_off(before);
    assert!(requests.iter().filter(|it| it.contains("/blobs/")).count() <= 4, "{requests:?}");

    let run = diff("os:edited", "os:updated");
    assert_holds(run.exits(1), &format!("changed image base\n-{old_base}\n+{new_base}\n"));
    let files = "\
changed foundation
-/usr/bin/openssl: 3 bytes, 0644, 0:0
+/usr/bin/openssl: 3 bytes, 0644, 0:0, other contents
+/usr/bin/ssh: 0 bytes, 0644, 0:0
-/usr/bin/telnet: 0 bytes, 0644, 0:0
-/usr/lib/modules/6.1: directory, 0755, 0:0, 1 inside
+/usr/lib/modules/6.2: directory, 0755, 0:0, 1 inside
";
    assert_holds(&run.stdout, files);
    assert!(!run.stdout.contains("/etc/motd"), "{}", run.stdout);
    assert_holds(diff("base:1", "base:2").exits(1), files);

    diff("os:first", "os:absent").fails(2, "os:absent");
    desk.run(&format!("diff config.yaml {host}/os:first")).fails(2, "only with another");
}
