//! A SOCKS5 proxy, as `ssh -D` makes one, before a cluster and before a registry.

use std::net::Ipv4Addr;
use std::sync::Arc;

use machinist_harness::{Cluster, Registry, parse_yaml, scratch_dir};
use machinist_image::{Credentials, Images, Proxy, Remote, Settings};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

/// Starts a proxy that connects to loopback only. Gives its URL, and the hosts that it was asked for.
async fn proxy() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, log.clone()));
        }
    });
    (url, asked)
}

/// RFC 1928, without a login.
async fn relay(mut client: TcpStream, log: Arc<Mutex<Vec<String>>>) -> std::io::Result<()> {
    let [_version, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[5, 0]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [5, 1, 0, 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => {
            let mut name = vec![0; client.read_u8().await?.into()];
            client.read_exact(&mut name).await?;
            String::from_utf8(name).unwrap()
        }
    };
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, client.read_u16().await?)).await?;
    log.lock().push(host);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

#[tokio::test]
async fn a_kubeconfig_may_name_a_socks_proxy() {
    let (cluster, (url, asked), folder) = (Cluster::lease().await, proxy().await, scratch_dir());
    let mut file = parse_yaml(&std::fs::read_to_string(cluster.kubeconfig()).unwrap()).remove(0);
    file["clusters"][0]["cluster"]["proxy-url"] = json!(url);
    let path = folder.path().join("kubeconfig");
    std::fs::write(&path, file.to_string()).unwrap();

    let config = machinist_runtime::load_kubeconfig(Some(&path), None).await.unwrap();
    let client = super::context(config, cluster.namespace()).clients().client("tester");

    assert_eq!(client.apiserver_version().await.unwrap().major, "1");
    assert_eq!(*asked.lock(), ["127.0.0.1"]);
}

#[tokio::test]
async fn a_socks_proxy_resolves_the_name_of_a_registry() {
    let (registry, (url, asked)) = (Registry::start().await, proxy().await);
    let host = registry.host().replace("127.0.0.1", "localhost");
    let image = Remote::new(format!("{host}/os:v1").parse().unwrap(), Credentials::default());
    let proxy = Some(Proxy { http: url, ..Proxy::default() });
    let settings = Settings { insecure_registries: vec![host], proxy, ..Settings::default() };

    assert!(!Images::new().client(settings).unwrap().exists(&image).await.unwrap());

    assert_eq!(*asked.lock(), ["localhost"]);
}
