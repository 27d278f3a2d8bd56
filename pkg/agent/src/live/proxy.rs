//! A client of `skopeo experimental-image-proxy`, through which bootc pulls too. So the host's
//! signature policy, mirrors and certificates apply, and skopeo checks every digest.
//!
//! Calls block. They end with an error if skopeo is killed.

use std::fs::File;
use std::io::{IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, anyhow, ensure};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketFlags,
    SocketType, recvmsg, send, socketpair,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::host::Host;

/// Earlier versions of the protocol, from before skopeo 1.13, ignore the signature policy.
const FIRST_WITH_POLICY: u32 = 6;
const MAX_REPLY_BYTES: usize = 32 << 10;
const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

pub(super) struct Proxy {
    socket: OwnedFd,
}

/// An image that the host's policy accepts.
#[derive(Clone, Copy)]
pub(super) struct Opened(u64);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    success: bool,
    error: String,
    value: Value,
    pipeid: u32,
}

impl Proxy {
    /// skopeo ends when the child is dropped.
    pub(super) fn start(host: &Host, auth_file: Option<&Path>) -> anyhow::Result<(Self, Child)> {
        let (socket, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let mut command = host.command(&host.program("skopeo").context("the host has no skopeo")?);
        command.arg("experimental-image-proxy");
        match auth_file {
            Some(path) => command.arg("--authfile").arg(path),
            None => command.arg("--no-creds"),
        };
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        Ok((Self { socket }, command.spawn().context("cannot run skopeo")?))
    }

    /// This comes before any other call.
    pub(super) fn initialize(&self) -> anyhow::Result<()> {
        let (Reply { value, .. }, _) = self.call("Initialize", json!([]))?;
        ensure!(
            enforces_policy(value.as_str().unwrap_or_default()),
            "the host's skopeo speaks the protocol {value}, which may not check signatures"
        );
        Ok(())
    }

    pub(super) fn open(&self, reference: &str) -> anyhow::Result<Opened> {
        let (reply, _) = self.call("OpenImage", json!([format!("docker://{reference}")]))?;
        reply.value.as_u64().map(Opened).context("skopeo opened no image")
    }

    /// The digest and the manifest of the host's architecture.
    pub(super) fn manifest(&self, image: Opened) -> anyhow::Result<(String, Vec<u8>)> {
        let (digest, bytes) = self.stream("GetManifest", json!([image.0]), document)?;
        Ok((digest.as_str().context("skopeo named no digest")?.into(), bytes))
    }

    pub(super) fn config(&self, image: Opened) -> anyhow::Result<Vec<u8>> {
        Ok(self.stream("GetFullConfig", json!([image.0]), document)?.1)
    }

    /// What `read` makes of the blob counts only if this succeeds.
    pub(super) fn blob<T>(
        &self,
        image: Opened,
        (digest, size): (&str, u64),
        read: impl FnOnce(&mut dyn Read) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let read = |pipe: &mut dyn Read| read(&mut pipe.take(size.saturating_add(1)));
        Ok(self.stream("GetBlob", json!([image.0, digest, size]), read)?.1)
    }

    fn stream<T>(
        &self,
        method: &str,
        arguments: Value,
        read: impl FnOnce(&mut dyn Read) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Value, T)> {
        let (reply, pipe) = self.call(method, arguments)?;
        let mut pipe = File::from(pipe.context("skopeo sent no pipe")?);
        // skopeo closes the pipe only when asked, and answers once it has written and checked all.
        self.send("FinishPipe", json!([reply.pipeid]))?;
        let outcome = read(&mut pipe);
        drop(pipe);
        let verdict = self.receive();
        let value = outcome?;
        verdict.map(|_| (reply.value, value))
    }

    fn call(&self, method: &str, arguments: Value) -> anyhow::Result<(Reply, Option<OwnedFd>)> {
        self.send(method, arguments)?;
        self.receive()
    }

    fn send(&self, method: &str, arguments: Value) -> anyhow::Result<()> {
        let request = json!({"method": method, "args": arguments}).to_string();
        send(&self.socket, request.as_bytes(), SendFlags::NOSIGNAL).context("skopeo has ended")?;
        Ok(())
    }

    fn receive(&self) -> anyhow::Result<(Reply, Option<OwnedFd>)> {
        let mut bytes = vec![0; MAX_REPLY_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let slices = &mut [IoSliceMut::new(&mut bytes)];
            recvmsg(&self.socket, slices, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let length = received.ok().map(|it| it.bytes).filter(|length| *length > 0);
        bytes.truncate(length.context("skopeo has ended")?);
        let pipe = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let reply: Reply = serde_json::from_slice(&bytes).context("cannot read skopeo's reply")?;
        if reply.success { Ok((reply, pipe)) } else { Err(anyhow!(reply.error)) }
    }
}

fn enforces_policy(version: &str) -> bool {
    let patch = version.strip_prefix("0.2.").and_then(|patch| patch.parse::<u32>().ok());
    patch.is_some_and(|patch| patch >= FIRST_WITH_POLICY)
}

fn document(pipe: &mut dyn Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "a document of the image is over 4 MiB");
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_proxy_that_checks_signatures_is_used() {
        let versions = ["0.2.5", "0.2.6", "0.2.10", "0.3.0", ""];
        assert_eq!(versions.map(super::enforces_policy), [false, true, true, false, false]);
    }
}
