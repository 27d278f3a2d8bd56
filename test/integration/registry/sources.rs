//! Files and configs that an Ignition config fetches.

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{PulledImage, Registry, RegistryOptions, eventually_eq, sha256_digest};

use super::{front::*, *};

async fn registry() -> Registry {
    let registry = Registry::start().await;
    registry.push("base:1", &Image::minimal_os()).await;
    registry
}

async fn image_of(registry: &Registry, config: Value) -> Result<PulledImage> {
    let host = registry.host();
    build(&client(&[host]), &content("1", config), &remote(host, "base:1"), &remote(host, "os:v1"))
        .await?;
    Ok(registry.pull("os:v1").await)
}

fn fetching(contents: Value) -> Value {
    json!({"storage": {"files": [{"path": "/etc/fetched", "overwrite": true, "contents": contents}]}})
}

fn hash_of(bytes: &[u8]) -> Value {
    json!({"hash": sha256_digest(bytes).replace(':', "-")})
}

#[tokio::test]
async fn headers_reach_only_their_own_server_and_never_the_image() {
    let registry = registry().await;
    let mirror = Front::serving(|_| Act::answer(200, &[], "fetched")).await;
    let (location, mut is_busy) = (format!("http://{}/file", mirror.host), true);
    let origin = Front::serving(move |seen| match seen.header("x-key") {
        "s3cret" if std::mem::take(&mut is_busy) => Act::status(503),
        "s3cret" => Act::redirect(&location),
        _ => Act::status(403),
    })
    .await;
    let headers = json!([{"name": "X-Key", "value": "s3cret"}]);
    let source = json!({"source": format!("http://{}/file", origin.host), "httpHeaders": headers, "verification": hash_of(b"fetched")});

    let image = image_of(&registry, fetching(source)).await.unwrap();

    assert_eq!(image.text("/etc/fetched"), "fetched");
    assert_eq!(mirror.take()[0].header("x-key"), "");
    assert!(!image.text("/etc/machine-config-daemon/currentconfig").contains("s3cret"));
}

#[tokio::test]
async fn https_sources_trust_the_configs_own_authorities() {
    let registry = registry().await;
    let server =
        Registry::start_with(RegistryOptions { tls: true, ..RegistryOptions::default() }).await;
    let blob = server.push_blob("files", "", b"over tls".into()).await;
    let mut config = fetching(
        json!({"source": format!("https://{}/v2/files/blobs/{}", server.host(), blob["digest"].as_str().unwrap())}),
    );
    assert_fails(
        image_of(&registry, config.clone()).await.map(drop),
        ErrorKind::SourceUnavailable,
        "not trusted",
    );

    let authority =
        json!({"source": format!("data:;base64,{}", BASE64_STANDARD.encode(server.ca_pem()))});
    config["ignition"] = json!({"security": {"tls": {"certificateAuthorities": [authority]}}});

    assert_eq!(image_of(&registry, config).await.unwrap().text("/etc/fetched"), "over tls");
}

#[tokio::test]
async fn a_source_that_cannot_be_had_is_a_failure_that_names_its_file() {
    let registry = registry().await;
    let server = Front::serving(|seen| match seen.target.as_str() {
        "/file" => Act::answer(200, &[], "tampered"),
        "/huge" => {
            let silence = futures::stream::pending::<std::io::Result<Vec<u8>>>();
            Act::answer(
                200,
                &[("content-length", "9999999999")],
                axum::body::Body::from_stream(silence),
            )
        }
        "/endless" => Act::endless(),
        "/silent" => Act::Hang,
        _ => Act::status(404),
    })
    .await;
    let at = |path| json!({"source": format!("http://me:s3cret@{}/{path}", server.host), "verification": hash_of(b"fetched")});
    let mut silent = fetching(at("silent"));
    silent["ignition"] = json!({"timeouts": {"httpResponseHeaders": 1}});
    for (config, kind, cause) in [
        (fetching(at("file")), ErrorKind::Invalid, "hash does not match"),
        (fetching(at("endless")), ErrorKind::Invalid, "over the limit"),
        (fetching(at("huge")), ErrorKind::Invalid, "over the limit"),
        (fetching(at("absent?key=s3cret")), ErrorKind::SourceRefused, "404"),
        (silent, ErrorKind::SourceUnavailable, "silent for 1s"),
        (
            fetching(json!({"source": format!("tftp://{}/file", server.host)})),
            ErrorKind::Invalid,
            "tftp: sources cannot be fetched",
        ),
    ] {
        let error = assert_fails(image_of(&registry, config).await.map(drop), kind, cause);
        assert!(error.to_string().contains("/etc/fetched"), "{error}");
    }
    assert!(!registry.has("os:v1").await);
}

#[tokio::test]
async fn other_configs_are_merged_or_take_over() {
    let registry = registry().await;
    let server = Front::serving(|seen| {
        let at = |path: &str| json!({"source": format!("http://{}{path}", seen.header("host"))});
        let (references, files) = match seen.target.as_str() {
            "/child" => (json!({"merge": [at("/grandchild")]}), vec![file("/etc/a", "child"), file("/etc/b", "child")]),
            "/grandchild" => (json!({}), vec![file("/etc/b", "grandchild")]),
            itself => (json!({"merge": [at(itself)]}), vec![]),
        };
        let config = json!({"ignition": {"version": "3.2.0", "config": references}, "storage": {"files": files}});
        Act::answer(200, &[], config.to_string())
    })
    .await;
    let at = |path| json!({"source": format!("http://{}/{path}", server.host)});
    let parent = |references| json!({"ignition": {"config": references}, "storage": {"files": [file("/etc/a", "parent"), file("/etc/c", "parent")]}});

    let merged = image_of(&registry, parent(json!({"merge": [at("child")]}))).await.unwrap();
    assert_eq!(
        ["/etc/a", "/etc/b", "/etc/c"].map(|path| merged.text(path)),
        ["child", "grandchild", "parent"]
    );
    let replaced = image_of(&registry, parent(json!({"replace": at("child")}))).await.unwrap();
    assert!(replaced.text("/etc/b") == "grandchild" && !replaced.files.contains_key("/etc/c"));

    let mut tampered = at("child");
    tampered["verification"] = hash_of(b"");
    for (source, cause) in [
        (at("loop"), "include itself"),
        (tampered, "ignition.config.merge[0]: the hash does not match"),
    ] {
        assert_fails(
            image_of(&registry, parent(json!({"merge": [source]}))).await.map(drop),
            ErrorKind::Invalid,
            cause,
        );
    }
}

#[tokio::test]
async fn builds_with_large_sources_take_turns_and_small_ones_do_not_wait() {
    let registry = registry().await;
    let front = Front::before(registry.host()).await;
    let server = Front::serving(|seen| match seen.target.as_str() {
        "/small" => Act::answer(200, &[], "small"),
        "/stated" => Act::answer(200, &[], vec![b'x'; 5 << 20]),
        _ => {
            let chunks = (0..5).map(|_| std::io::Result::Ok(vec![b'x'; 1 << 20]));
            Act::answer(200, &[], axum::body::Body::from_stream(futures::stream::iter(chunks)))
        }
    })
    .await;
    let client = client(&[&front.host]);
    let start = |path: &str| {
        let source = json!({"source": format!("http://{}/{path}", server.host)});
        let (client, content) = (client.clone(), content(path, fetching(source)));
        let [base, to] = ["base:1", &format!("os:{path}")].map(|it| remote(&front.host, it));
        tokio::spawn(async move { build(&client, &content, &base, &to).await.unwrap() })
    };
    let release = tokio_util::sync::CancellationToken::new();
    let held = release.clone();
    front.on("PUT", "manifests/stated", 1, move || Act::HoldUntil(held.clone()));
    let first = start("stated");
    eventually_eq("the first push", 1, async || front.count("PUT", "manifests/stated")).await;
    let second = start("chunked");
    eventually_eq("the second fetch", 1, async || server.count("GET", "/chunked")).await;

    start("small").await.unwrap();
    assert_eq!((server.count("GET", "/chunked"), second.is_finished()), (1, false));

    release.cancel();
    futures::future::try_join(first, second).await.unwrap();
    assert_eq!(server.count("GET", "/chunked"), 2);
    assert_eq!(registry.pull("os:chunked").await.text("/etc/fetched").len(), 5 << 20);
}
