//! One HTTPS connection, timed from the socket's write to its last read. That leaves out the
//! client's own work, which in a debug build takes longer than an admission review.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use machinist_harness::timeout;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde_json::Value;

pub(crate) struct Wire {
    tls: ClientConnection,
    socket: TcpStream,
    token: String,
}

impl Wire {
    #[allow(deprecated, reason = "the product uses ring too")]
    pub(crate) fn connect(port: u16, ca_pem: &str, token: String) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        let config = ClientConfig::builder_with_provider(ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let name = ServerName::from(Ipv4Addr::LOCALHOST);
        let mut tls = ClientConnection::new(config.into(), name).unwrap();
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("a connection");
        socket.set_nodelay(true).and_then(|()| socket.set_read_timeout(Some(timeout()))).unwrap();
        tls.complete_io(&mut socket).expect("a handshake");
        Self { tls, socket, token }
    }

    /// Posts JSON, which must be accepted, and gives the time taken and the answer.
    pub(crate) fn post(&mut self, path: &str, body: &str) -> (Duration, Value) {
        let (token, length) = (&self.token, body.len());
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        self.tls.writer().write_all(request.as_bytes()).unwrap();
        let (mut encrypted, mut answer) = (Vec::new(), Vec::new());
        while self.tls.wants_write() {
            self.tls.write_tls(&mut encrypted).unwrap();
        }
        let began = Instant::now();
        self.socket.write_all(&encrypted).expect("send a request");
        loop {
            assert_ne!(self.tls.read_tls(&mut self.socket).expect("an answer"), 0, "closed");
            let took = began.elapsed();
            let known = answer.len();
            let more = self.tls.process_new_packets().unwrap().plaintext_bytes_to_read();
            answer.resize(known + more, 0);
            self.tls.reader().read_exact(&mut answer[known..]).unwrap();
            if let Some(body) = whole_body(&String::from_utf8_lossy(&answer)) {
                return (took, serde_json::from_str(&body).expect("JSON"));
            }
        }
    }
}

fn whole_body(answer: &str) -> Option<String> {
    let (head, body) = answer.split_once("\r\n\r\n")?;
    assert!(head.starts_with("HTTP/1.1 20"), "{answer}");
    match head.to_ascii_lowercase().split_once("content-length: ") {
        Some((_, rest)) => (rest.lines().next()?.parse() == Ok(body.len())).then(|| body.into()),
        // Sizes and chunks alternate, and JSON holds no carriage return.
        None => {
            Some(body.strip_suffix("\r\n0\r\n\r\n")?.split("\r\n").skip(1).step_by(2).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_whole_only_at_its_last_byte() {
        for answer in [
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nDate: x\r\n\r\n[1,2]",
            "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n3\r\n,2]\r\n0\r\n\r\n",
        ] {
            assert_eq!(whole_body(answer).as_deref(), Some("[1,2]"));
            assert!((0..answer.len()).all(|end| whole_body(&answer[..end]).is_none()));
        }
    }
}
