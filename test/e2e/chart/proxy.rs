//! An HTTP proxy that wants a login, and only tunnels to the node.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::Node;
use parking_lot::Mutex;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub(super) const PASSWORD: &str = "through-the-wall";

type Tunnels = Arc<Mutex<BTreeSet<(String, IpAddr)>>>;

pub(super) struct Proxy {
    /// With the login.
    pub(super) url: String,
    tunnels: Tunnels,
}

impl Proxy {
    pub(super) async fn start(node: &Node) -> Self {
        let listener = TcpListener::bind((node.address(), 0)).await.unwrap();
        let url = format!("http://user:{PASSWORD}@{}", listener.local_addr().unwrap());
        let tunnels = Tunnels::default();
        let (recorded, host) = (tunnels.clone(), node.address());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, host, recorded.clone()));
            }
        });
        Self { url, tunnels }
    }

    /// The addresses from which a tunnel to `target` was opened.
    pub(super) fn clients_of(&self, target: &str) -> Vec<String> {
        let tunnels = self.tunnels.lock();
        tunnels.iter().filter(|(to, _)| to == target).map(|(_, from)| from.to_string()).collect()
    }
}

async fn serve(client: TcpStream, host: &str, tunnels: Tunnels) -> io::Result<()> {
    let from = client.peer_addr()?.ip();
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}

    if !head.contains(&BASE64_STANDARD.encode(format!("user:{PASSWORD}"))) {
        return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
    }
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    let Some(target) = target.filter(|target| target.starts_with(&format!("{host}:"))) else {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    };
    let mut server = TcpStream::connect(target).await?;
    tunnels.lock().insert((target.to_owned(), from));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
