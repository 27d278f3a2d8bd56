//! Registries that fail, lie, fall silent or forget.

use std::time::Duration;

use futures::future::join_all;
use machinist_harness::Registry;
use machinist_image::Timeouts;

use super::{economy::registry_with_base, front::*, *};

#[tokio::test]
async fn any_one_request_may_fail_or_lose_its_reply() {
    let (source, target) = (Registry::start().await, Registry::start().await);
    let front = Front::before(target.host()).await;
    source.push("base:1", &Image::minimal_os()).await;
    let base = remote(source.host(), "base:1");
    let run = async |to: &str| {
        build(&client(&[source.host(), &front.host]), &motd("x"), &base, &remote(&front.host, to))
            .await
    };
    let expected = run("clean:v1").await.unwrap().digest;
    let requests = front.take().len();
    assert!(requests >= 7);

    let faults: [fn() -> Act; 4] =
        [|| Act::LoseReply, || Act::status(409), || Act::status(429), || Act::status(500)];
    for (kind, fault) in faults.into_iter().enumerate() {
        for position in 0..requests {
            let mut positions = 0..;
            front.rule(
                move |_| if positions.next() == Some(position) { fault() } else { Act::Pass },
            );
            let to = format!("os-{kind}-{position}:v1");
            assert_eq!(run(&to).await.unwrap().digest, expected, "{to}");
            assert_eq!(target.pull(&to).await.digest, expected.as_str());
        }
    }
}

#[tokio::test]
async fn a_long_retry_after_goes_to_the_caller() {
    let front = Front::serving(|_| Act::answer(429, &[("retry-after", "120")], "")).await;

    let result = client(&[&front.host]).exists(&remote(&front.host, "os:v1")).await;

    assert_eq!(
        assert_fails(result, ErrorKind::Unavailable, "429").retry_after(),
        Some(Duration::from_secs(120))
    );
    assert_eq!(front.take().len(), 1);
}

#[tokio::test]
async fn wrong_bytes_are_never_indexed_or_copied_and_are_no_permanent_failure() {
    let (registry, _, base, layers) = registry_with_base().await;
    let target = Registry::start().await;
    let config = registry.manifest("base:1").await.unwrap().1["config"]["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    let faults: [fn() -> Act; 4] = [
        || Act::Edit(|bytes| bytes[0] ^= 1),
        || Act::Edit(|bytes| *bytes.last_mut().unwrap() ^= 1),
        || Act::Edit(|bytes| bytes.push(b' ')),
        || Act::Cut(100),
    ];
    let cases = ["/manifests/", &config, &layers[0]]
        .into_iter()
        .flat_map(|part| faults.map(|fault| (part, fault)));

    let cases = cases.enumerate().map(async |(case, (part, fault))| {
        let front = Front::before(registry.host()).await;
        let base = remote(&front.host, &format!("base@{}", base.reference.digest().unwrap()));
        let (client, name) = (client(&[&front.host, target.host()]), format!("os{case}:v1"));
        let to = remote(target.host(), &name);
        front.on("GET", part, usize::MAX, fault);
        assert_fails(
            build(&client, &motd("x"), &base, &to).await,
            ErrorKind::Unavailable,
            "the bytes received",
        );
        assert!(!target.has(&name).await);

        front.on("GET", part, 1, fault);
        build(&client, &motd(&case.to_string()), &base, &to).await.unwrap();
        assert_eq!(target.pull(&name).await.layers.len(), 4);
    });
    join_all(cases).await;
}

#[tokio::test]
async fn a_download_that_breaks_is_resumed_with_or_without_ranges() {
    let (_registry, front, base, layers) = registry_with_base().await;
    for honours_ranges in [true, false] {
        let large = layers[1].clone();
        front.rule(move |seen| match seen.header("range") {
            "" if seen.is("GET", &large) => Act::Cut(2 << 20),
            _ if honours_ranges => Act::Pass,
            _ => {
                let mut whole = seen.clone();
                whole.headers.remove("range");
                Act::PassAs(whole)
            }
        });

        build(&client(&[&front.host]), &motd("x"), &base, &remote(&front.host, "os:v1"))
            .await
            .unwrap();

        let reads = front.take().into_iter().filter(|seen| seen.is("GET", &layers[1]));
        assert_eq!(
            reads.map(|seen| seen.header("range").to_owned()).collect::<Vec<_>>(),
            ["", "bytes=2097152-"]
        );
    }
}

#[tokio::test]
async fn silence_ends_in_an_error_and_the_next_build_works() {
    let (registry, _, _, layers) = registry_with_base().await;
    let host = registry.host();
    let cases: [(_, _, fn() -> Act); 3] = [
        ("GET", "/manifests/", || Act::Hang),
        ("GET", &layers[1], || Act::Stall(100)),
        ("PUT", "/blobs/", || Act::Hang),
    ];
    let cases = cases.into_iter().enumerate().map(async |(case, (method, part, fault))| {
        let front = Front::before(host).await;
        let (images, settings) = (Images::new(), settings(&[host, &front.host]));
        let timeouts = Timeouts { silence: Duration::from_secs(1), ..Timeouts::default() };
        let hasty = images.client(Settings { timeouts, ..settings.clone() }).unwrap();
        let [from, to] = if method == "GET" { [&front.host, host] } else { [host, &front.host] };
        let (base, to) = (remote(from, "base:1"), remote(to, &format!("os{case}:v1")));
        front.on(method, part, usize::MAX, fault);
        assert_fails(
            build(&hasty, &motd("x"), &base, &to).await,
            ErrorKind::Unavailable,
            "was silent for 1s",
        );

        // Reads that the failed build left behind may still run into the fault.
        front.rule(|_| Act::Pass);
        let patient = images.client(settings).unwrap();
        machinist_harness::eventually("a build", async || {
            build(&patient, &motd("x"), &base, &to).await
        })
        .await;
    });
    join_all(cases).await;
}

#[tokio::test]
async fn an_endless_manifest_is_refused() {
    let front = Front::serving(|_| Act::endless()).await;

    assert_fails(
        client(&[&front.host]).resolve(&remote(&front.host, "os:v1")).await,
        ErrorKind::Invalid,
        "larger than 4 MiB",
    );
}

#[tokio::test]
async fn layers_that_the_registry_lost_are_put_back() {
    let (registry, front, base, layers) = registry_with_base().await;
    let client = client(&[&front.host]);
    build(&client, &motd("first"), &base, &remote(&front.host, "os:v1")).await.unwrap();

    // The manifest's refusal reveals the loss of the first, and the probe that of the last.
    for (lost, manifests) in [(&layers[0], 2), (&layers[2], 1)] {
        let deletion =
            registry.request("DELETE", &format!("/v2/os/blobs/{lost}")).send().await.unwrap();
        assert_eq!(deletion.status(), 202);
        front.take();

        build(&client, &motd(&manifests.to_string()), &base, &remote(&front.host, "os:v2"))
            .await
            .unwrap();

        assert_eq!(front.count("PUT", "/manifests/"), manifests);
        assert_eq!(registry.pull("os:v2").await.text("/etc/motd"), manifests.to_string());
    }
}
