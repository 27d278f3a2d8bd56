//! TLS, logins, tokens, redirects and proxies.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use machinist_harness::{Account, Authority, Registry};
use machinist_image::CertificateAuthority;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{economy::registry_with_base, front::*, *};

fn with_config(image: &Remote, config: &Value) -> Remote {
    Remote::new(
        image.reference.clone(),
        Credentials::from_docker_config(config.to_string().as_bytes()).unwrap(),
    )
}

fn logged_in(image: &Remote, account: Account) -> Remote {
    with_config(image, &account.docker_config(image.reference.registry()))
}

fn trusting(host: Option<&str>, pem: &str) -> Settings {
    let authority = CertificateAuthority { host: host.map(str::to_owned), pem: pem.into() };
    Settings { certificate_authorities: vec![authority], ..settings(&[]) }
}

#[tokio::test]
async fn tls_and_basic_auth_work_across_a_rotation() {
    let mut registry = Registry::start_secure().await;
    let host = registry.host().to_owned();
    registry.push("base:1", &base()).await;
    let client = Images::new().client(trusting(None, registry.ca_pem())).unwrap();
    let (base, to) = (remote(&host, "base:1"), remote(&host, "os:v1"));
    let run = async |account| {
        build(&client, &motd("x"), &logged_in(&base, account), &logged_in(&to, account)).await
    };

    assert_fails(
        build(&client, &motd("x"), &base, &to).await,
        ErrorKind::Denied,
        "no credentials for",
    );
    run(Account::FIRST).await.unwrap();
    registry.set_account(Account::SECOND).await;
    assert_fails(run(Account::FIRST).await, ErrorKind::Denied, "UNAUTHORIZED");
    run(Account::SECOND).await.unwrap();

    assert_eq!(registry.pull("os:v1").await.text("/etc/motd"), "x");
    client.delete(&logged_in(&to, Account::SECOND)).await.unwrap();
    assert!(!registry.has("os:v1").await);
}

#[tokio::test]
async fn a_wildcard_login_is_spelled_out_for_the_library_that_buildah_uses() {
    let (registry, folder) = (Registry::start_secure().await, machinist_harness::scratch_dir());
    let image = registry.push("os:v1", &Image::minimal_os()).await;
    let config = Account::FIRST.docker_config(&registry.host().replacen("127", "*", 1));
    let credentials = Credentials::from_docker_config(config.to_string().as_bytes()).unwrap();
    std::fs::write(folder.path().join("ca.crt"), registry.ca_pem()).unwrap();
    let logs_in = |credentials: &Credentials| {
        std::fs::write(folder.path().join("auth.json"), credentials.to_docker_config()).unwrap();
        let mut skopeo = Command::new(tool("skopeo"));
        skopeo.current_dir(&folder).args([
            "inspect",
            "--raw",
            "--cert-dir=.",
            "--authfile=auth.json",
        ]);
        skopeo.arg(format!("docker://{image}")).output().unwrap().status.success()
    };

    assert!(!logs_in(&credentials));
    assert!(logs_in(&credentials.with_hosts_in(&format!("FROM {image}"))));
}

#[tokio::test]
async fn trust_is_never_widened_and_plain_http_is_no_fallback() {
    let (secure, plain) = (Registry::start_secure().await, Registry::start().await);
    let image = logged_in(&remote(secure.host(), "os:v1"), Account::FIRST);
    let look = async |settings| Images::new().client(settings)?.exists(&image).await;

    assert!(!look(trusting(Some(secure.host()), secure.ca_pem())).await.unwrap());
    for settings in [
        settings(&[]),
        trusting(Some(plain.host()), secure.ca_pem()),
        trusting(None, &Authority::generate().pem()),
    ] {
        assert_fails(look(settings).await, ErrorKind::Unavailable, "certificate");
    }
    assert_fails(look(trusting(None, "junk")).await, ErrorKind::Invalid, "not a bundle of PEM");
    let unlisted = client(&["127.0.0.1"]).exists(&remote(plain.host(), "os:v1")).await;
    assert_fails(unlisted, ErrorKind::Unavailable, "--insecure-registry");
    assert!(!plain.requests().iter().any(|request| request.contains("/manifests/")));
}

/// The scopes of each token that is valid.
type Tokens = Arc<Mutex<HashMap<String, Vec<String>>>>;

/// Makes `front` demand tokens, and starts the service that gives them to [`Account::FIRST`].
async fn demand_tokens(front: &Front) -> (Front, Tokens) {
    let (tokens, serial) = (Tokens::default(), AtomicUsize::new(0));
    let (issued, valid) = (tokens.clone(), tokens.clone());
    let login = format!(
        "Basic {}",
        Account::FIRST.docker_config("h")["auths"]["h"]["auth"].as_str().unwrap()
    );
    let service = Front::serving(move |seen| {
        let form = if seen.method == "POST" {
            &seen.body[..]
        } else {
            seen.target.split_once('?').unwrap().1.as_bytes()
        };
        let form: Vec<_> = url::form_urlencoded::parse(form).into_owned().collect();
        let values = |name: &'static str| {
            form.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
        };
        if !values("service").eq(["test"])
            || seen.header("authorization") != login && !values("refresh_token").eq(["id-s3cret"])
        {
            return Act::status(401);
        }
        // As on registries whose robot accounts belong to one repository.
        if values("scope").count() > 1 && values("scope").any(|scope| scope.contains(":robot:")) {
            return Act::status(401);
        }
        let token = format!("token-s3cret-{}", serial.fetch_add(1, SeqCst));
        issued.lock().insert(
            format!("Bearer {token}"),
            values("scope").flat_map(str::split_whitespace).map(str::to_owned).collect(),
        );
        let field = if seen.method == "POST" { "access_token" } else { "token" };
        Act::answer(200, &[], json!({field: token, "expires_in": 3600}).to_string())
    })
    .await;
    let realm = format!("http://{}/token", service.host);
    front.rule(move |seen| {
        let action = match seen.method.as_str() {
            "DELETE" => "delete",
            _ if seen.is_write() => "push",
            _ => "pull",
        };
        let mut needs = vec![(seen.target.split('/').nth(2).unwrap(), action)];
        needs.extend(seen.target.split_once("from=").map(|(_, from)| (from, "pull")));
        let scopes = valid.lock().get(seen.header("authorization")).cloned().unwrap_or_default();
        let grants = |(name, action): &(&str, &str)| {
            scopes.iter().any(|scope| {
                scope.starts_with(&format!("repository:{name}:")) && scope.contains(action)
            })
        };
        if needs.iter().all(grants) {
            return Act::Pass;
        }
        let challenge = format!(
            r#"Bearer realm="{realm}",service="test",scope="repository:{}:{action}""#,
            needs[0].0
        );
        Act::answer(401, &[("www-authenticate", &challenge)], "")
    });
    (service, tokens)
}

#[tokio::test]
async fn tokens_cover_a_mount_are_kept_and_are_renewed() {
    let (registry, front, base, _) = registry_with_base().await;
    let (service, tokens) = demand_tokens(&front).await;
    let client = client(&[&front.host, &service.host]);
    let [base, to] =
        [base, remote(&front.host, "os:v1")].map(|image| logged_in(&image, Account::FIRST));

    build(&client, &motd("one"), &base, &to).await.unwrap();
    assert_eq!(front.count("PUT", "/blobs/"), 2, "the base's layers are mounted");
    assert_eq!(service.take().len(), 3, "tokens to pull, to push and to mount");
    build(&client, &motd("two"), &base, &to).await.unwrap();
    assert_eq!(service.take().len(), 0);
    assert_fails(
        build(&client, &motd("x"), &base, &logged_in(&to, Account::SECOND)).await,
        ErrorKind::Denied,
        "getting a token",
    );

    tokens.lock().clear();
    build(&client, &motd("three"), &base, &to).await.unwrap();
    assert_eq!(registry.pull("os:v1").await.text("/etc/motd"), "three");
    client
        .delete(&with_config(&to, &json!({&front.host: {"identitytoken": "id-s3cret"}})))
        .await
        .unwrap();
    assert!(!registry.has("os:v1").await);
}

#[tokio::test]
async fn a_token_that_is_refused_for_a_mount_leaves_the_uploads_theirs() {
    let (registry, front, base, _) = registry_with_base().await;
    let (service, _) = demand_tokens(&front).await;
    let [base, to] =
        [base, remote(&front.host, "robot:v1")].map(|image| logged_in(&image, Account::FIRST));

    build(&client(&[&front.host, &service.host]), &motd("x"), &base, &to).await.unwrap();

    assert_eq!(registry.pull("robot:v1").await.layers.len(), 4);
    let uploads = front
        .take()
        .into_iter()
        .filter(|seen| seen.target.contains("/uploads/") && !seen.target.contains("mount="));
    let has_token: Vec<_> = uploads.map(|seen| !seen.header("authorization").is_empty()).collect();
    assert_eq!(has_token, [true; 10], "a POST and a PUT for each of five blobs");
}

#[tokio::test]
async fn a_token_service_that_moves_is_followed() {
    let (_registry, front, base, _) = registry_with_base().await;
    let (old, _) = demand_tokens(&front).await;
    let base = logged_in(&base, Account::FIRST);
    let images = Images::new();
    assert!(
        images.client(settings(&[&front.host, &old.host])).unwrap().exists(&base).await.unwrap()
    );
    old.rule(|_| Act::status(404));
    let (new, _) = demand_tokens(&front).await;

    let client = images.client(settings(&[&front.host, &old.host, &new.host])).unwrap();
    let other = logged_in(&remote(&front.host, "other:v1"), Account::FIRST);

    assert!(!client.exists(&other).await.unwrap());
    assert_eq!(new.take().len(), 1);
}

#[tokio::test]
async fn authorities_and_servers_may_use_any_nist_curve_with_any_sha_2() {
    let folder = machinist_harness::scratch_dir();
    let openssl = |arguments: String| {
        output(
            Command::new(tool("openssl")).current_dir(&folder).args(arguments.split_whitespace()),
        )
    };
    let new_key = |curve| format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes");
    for (authority, hash, server) in [
        ("P-521", "sha512", "P-521"),
        ("P-521", "sha384", "P-256"),
        ("P-521", "sha256", "P-256"),
        ("P-384", "sha512", "P-384"),
        ("P-256", "sha512", "P-256"),
        ("P-256", "sha1", "P-256"),
    ] {
        for name in ["ca", "impostor"] {
            openssl(format!(
                "{} -subj /CN=ca -keyout {name}.key -out {name}.crt",
                new_key(authority)
            ));
        }
        openssl(format!(
            "{} -{hash} -subj /CN=registry -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
            new_key(server)
        ));
        let host = format!("127.0.0.1:{}", machinist_harness::free_port());
        let tls = json!({"certificate": "tls.crt", "key": "tls.key"});
        let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": host, "tls": tls}});
        std::fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let mut command = Command::new(tool("docker-registry"));
        let _registry = machinist_harness::Process::spawn(
            command.current_dir(&folder).args(["serve", "config.yml"]),
        );
        machinist_harness::eventually("the registry", async || TcpStream::connect(&host).await)
            .await;
        let look = async |file: &str| {
            let pem = std::fs::read_to_string(folder.path().join(file)).unwrap();
            Images::new().client(trusting(None, &pem))?.exists(&remote(&host, "os:v1")).await
        };

        if hash == "sha1" {
            let error = assert_fails(look("ca.crt").await, ErrorKind::Unavailable, "such as SHA-1");
            assert!(error.to_string().len() < 200, "{error}");
        } else {
            assert!(!look("ca.crt").await.unwrap(), "{authority} {hash}");
            assert_fails(look("impostor.crt").await, ErrorKind::Unavailable, "BadSignature");
        }
    }
}

#[tokio::test]
async fn a_password_is_not_sent_to_an_unlisted_plain_token_service() {
    let front = Front::before("").await;
    let (service, _) = demand_tokens(&front).await;

    let result = client(&[&front.host])
        .exists(&logged_in(&remote(&front.host, "os:v1"), Account::FIRST))
        .await;

    assert_fails(result, ErrorKind::Refused, "not listed");
    assert!(service.take().is_empty());
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_or_an_upload_to_another_host() {
    let (registry, front, base, _) = registry_with_base().await;
    let storage = Front::before(registry.host()).await;
    let elsewhere = storage.host.clone();
    front.rule(move |seen| match seen.header("authorization") {
        "" => Act::answer(401, &[("www-authenticate", "Basic realm=\"test\"")], ""),
        _ if seen.target.contains("/blobs/") => {
            let separator = if seen.target.contains('?') { '&' } else { '?' };
            Act::redirect(&format!("http://{elsewhere}{}{separator}signature=s3cret", seen.target))
        }
        _ => Act::Pass,
    });
    let [base, to] =
        [base, remote(&front.host, "os:v1")].map(|image| logged_in(&image, Account::FIRST));
    assert_fails(
        build(&client(&[&front.host]), &motd("x"), &base, &to).await,
        ErrorKind::Refused,
        "not listed",
    );
    assert!(storage.take().is_empty());

    build(&client(&[&front.host, &storage.host]), &motd("x"), &base, &to).await.unwrap();

    assert_eq!((storage.count("GET", ""), storage.count("PUT", "")), (4, 2));
    assert!(storage.take().iter().all(|seen| seen.header("authorization").is_empty()));
    storage.rule(|seen| Act::redirect(&seen.target));
    assert_fails(
        client(&[&front.host, &storage.host]).inspect(&base).await,
        ErrorKind::Refused,
        "more than 10 times",
    );
}

#[tokio::test]
async fn a_password_that_the_registry_repeats_is_blanked_out() {
    let body = json!({"errors": [{"code": "DENIED", "message": format!("bad\npassword {}", Account::FIRST.password)}]});
    let front = Front::serving(move |_| Act::answer(403, &[], body.to_string())).await;

    let result = client(&[&front.host])
        .exists(&logged_in(&remote(&front.host, "os:v1"), Account::FIRST))
        .await;

    assert_fails(result, ErrorKind::Denied, "DENIED: bad password ***");
}

#[tokio::test]
async fn plain_requests_go_through_the_proxy_unless_excepted() {
    let registry = Registry::start().await;
    let (host, proxy) = (registry.host(), Front::before(registry.host()).await);
    registry.push("os:v1", &Image::minimal_os()).await;
    for (no_proxy, proxied) in
        [("", 1), (".example.com, 127.0.0.0/8", 0), (host, 0), ("127.0.0.1:1", 1)]
    {
        let proxy_settings = Proxy {
            http: format!("http://me:s3cret@{}", proxy.host),
            no_proxy: no_proxy.into(),
            ..Proxy::default()
        };
        let settings = Settings { proxy: Some(proxy_settings), ..settings(&[host]) };
        assert!(!format!("{settings:?}").contains("s3cret"));

        assert!(
            Images::new().client(settings).unwrap().exists(&remote(host, "os:v1")).await.unwrap()
        );

        assert_eq!(
            proxy
                .take()
                .iter()
                .filter(|seen| !seen.header("proxy-authorization").is_empty())
                .count(),
            proxied
        );
    }
}

#[tokio::test]
async fn tls_is_tunnelled_through_the_http_proxy_if_there_is_no_other() {
    let registry = Registry::start_secure().await;
    let host = registry.host().to_owned();
    registry.push("base:1", &Image::minimal_os()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy =
        Proxy { http: format!("http://{}", listener.local_addr().unwrap()), ..Proxy::default() };
    let tunnels = Arc::new(AtomicUsize::new(0));
    let (opened, upstream) = (tunnels.clone(), host.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap_or(0) > 2 {}
            if head.starts_with(&format!("CONNECT {upstream} ")) {
                let mut server = TcpStream::connect(&upstream).await.unwrap();
                opened.fetch_add(1, SeqCst);
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut stream, &mut server).await });
            }
        }
    });
    let client = Images::new()
        .client(Settings { proxy: Some(proxy), ..trusting(None, registry.ca_pem()) })
        .unwrap();
    let [base, to] =
        ["base:1", "os:v1"].map(|image| logged_in(&remote(&host, image), Account::FIRST));

    build(&client, &motd("x"), &base, &to).await.unwrap();

    assert!(tunnels.load(SeqCst) > 0);
}
