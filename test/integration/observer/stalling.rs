//! A TCP relay to a test's API server that can hold back watch events.

use std::path::PathBuf;

use machinist_harness::Cluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Ends with the test's runtime.
pub(super) struct Relay {
    pub(super) kubeconfig: PathBuf,
    stalled: watch::Sender<bool>,
}

impl Relay {
    pub(super) async fn to(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let server = cluster.url().trim_start_matches("https://").to_owned();
        let stalled = watch::Sender::new(false);
        let shared = stalled.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&server).await.unwrap();
                tokio::spawn(relay(client, server, shared.subscribe()));
            }
        });
        Self { kubeconfig: cluster.kubeconfig_through(&url, &cluster.ca_pem()), stalled }
    }

    /// While stalled, the watches that were open are silent, and new requests are answered.
    pub(super) fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    mut stalled: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let (mut request, mut reply) = (vec![0; 1 << 14], vec![0; 1 << 14]);
    let mut held = false;
    loop {
        tokio::select! {
            biased;
            Ok(()) = stalled.changed() => held = *stalled.borrow(),
            read = client.read(&mut request) => match read? {
                0 => return Ok(()),
                length => {
                    // Over HTTP/1.1, a client says nothing while it watches.
                    held = false;
                    server.write_all(&request[..length]).await?;
                }
            },
            read = server.read(&mut reply), if !held => match read? {
                0 => return Ok(()),
                length => client.write_all(&reply[..length]).await?,
            },
        }
    }
}
