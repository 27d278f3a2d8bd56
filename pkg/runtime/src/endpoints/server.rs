//! An HTTP/1.1 server with timeouts for slow clients, and a graceful shutdown.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{ServingCertificate, TlsOptions};

/// For the handshake, for the first request's head, and for each request's body and answer.
const STEP_LIMIT: Duration = Duration::from_secs(10);
/// Go clients drop an idle connection after 90 s. Closing one first could race with their next request.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const MOST_CONNECTIONS: usize = 1024;
const LARGEST_HEAD: usize = 64 << 10;

/// Serves an axum router, with or without TLS.
///
/// A client has 10 s for its handshake, 10 s to begin its first request, and 10 s for each request
/// (then it gets 408). An idle connection is closed after 2 min. At most 1,024 are open at once.
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    drain_period: Duration,
}

#[derive(Clone)]
struct Site {
    router: Router,
    draining: CancellationToken,
    closing: CancellationToken,
}

impl Server {
    /// Listens at `HOST:PORT`. As in Go, `:PORT` means every address.
    pub async fn bind(address: &str) -> anyhow::Result<Self> {
        let listener = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
            Some(port) => {
                let everywhere: [SocketAddr; 2] =
                    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
                TcpListener::bind(everywhere.as_slice()).await
            }
            None => TcpListener::bind(address).await,
        };
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener, tls: None, drain_period: Duration::ZERO })
    }

    /// Serves HTTPS with whatever `certificate` holds at each handshake.
    pub fn with_tls(
        self,
        certificate: &ServingCertificate,
        options: &TlsOptions,
    ) -> anyhow::Result<Self> {
        Ok(Self { tls: Some(Arc::new(options.server_config(certificate)?).into()), ..self })
    }

    /// Goes on serving for this long after it is asked to stop, closing each connection after its next
    /// answer. That gives a Service the time to send clients elsewhere.
    #[must_use]
    pub fn with_drain_period(self, drain_period: Duration) -> Self {
        Self { drain_period, ..self }
    }

    /// The address that the server listens at.
    pub fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop` fires and the requests under way are answered.
    pub async fn serve(self, router: Router, stop: CancellationToken) -> anyhow::Result<()> {
        let Self { listener, tls, drain_period } = self;
        let site = Site {
            router: router.with_state(()),
            draining: stop.clone(),
            closing: CancellationToken::new(),
        };
        let mut drained = pin!(async {
            stop.cancelled().await;
            sleep(drain_period).await;
        });
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = &mut drained => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(site.clone().accept(stream, tls.clone()))),
                    Err(error) => {
                        // The usual cause is a temporary lack of file descriptors.
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
        drop(listener);
        site.closing.cancel();
        let _ =
            timeout(STEP_LIMIT, async { while connections.join_next().await.is_some() {} }).await;
        Ok(())
    }
}

impl Site {
    async fn accept(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.converse(stream).await };
        match self.closing.run_until_cancelled(timeout(STEP_LIMIT, tls.accept(stream))).await {
            Some(Ok(Ok(stream))) => self.converse(stream).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
            Some(Err(_)) | None => {}
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let opened = Instant::now();
        let last_request = Mutex::new(None);
        let service = hyper::service::service_fn(|request| {
            *last_request.lock() = Some(Instant::now());
            let answer = self.router.clone().oneshot(request);
            async {
                let mut response = match timeout(STEP_LIMIT, answer).await {
                    Ok(Ok(response)) => response,
                    Err(_) => (StatusCode::REQUEST_TIMEOUT, "the request took more than 10 s\n")
                        .into_response(),
                };
                if self.draining.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(LARGEST_HEAD)
                .serve_connection(TokioIo::new(stream), service)
        );
        let abandoned = async {
            let deadline = || {
                last_request.lock().map_or(opened + STEP_LIMIT, |last: Instant| last + IDLE_LIMIT)
            };
            while Instant::now() < deadline() {
                sleep_until(deadline()).await;
            }
        };
        tokio::select! {
            _ = &mut connection => {}
            () = abandoned => {}
            () = self.closing.cancelled() => {
                if last_request.lock().is_some() {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
            }
        }
    }
}
