//! Reads kubeconfig files as kubectl does. kube's own reader refuses some indentation that kubectl
//! accepts, and its errors quote lines that may hold credentials.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow};
use kube::config::Kubeconfig;

use crate::from_json;

/// The files of `$KUBECONFIG` that exist, or else `~/.kube/config`.
pub(super) fn read_default() -> anyhow::Result<Kubeconfig> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = env::split_paths(&listed).collect();
    paths.retain(|path| !path.as_os_str().is_empty());
    if paths.is_empty() {
        paths.push(env::home_dir().context("$HOME is not set")?.join(".kube/config"));
    }
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    }
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
        Ok(merged.merge(read(path).with_context(|| format!("cannot read {}", path.display()))?)?)
    })
}

pub(super) fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    parse(&fs::read(path)?, path.parent().unwrap_or(path))
}

/// Relative paths in the file start from `folder`.
fn parse(bytes: &[u8], folder: &Path) -> anyhow::Result<Kubeconfig> {
    let documents =
        machinist_yaml::read(bytes).map_err(|error| anyhow!("bad YAML at line {}", error.line))?;
    let mut file = Kubeconfig::default();
    for document in documents.iter().filter(|document| !document.root().is_null()) {
        let next = from_json(&document.value().to_string()).map_err(|bad| {
            let line = document.root().line_of(&bad.field);
            anyhow!("a missing field, or one of the wrong type, at line {line}")
        })?;
        file = file.merge(next)?;
    }
    let resolve = |path: &mut String| *path = folder.join(&*path).to_string_lossy().into_owned();
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.certificate_authority.iter_mut().for_each(resolve);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        // A bare command is looked for in $PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        let files = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
        files.into_iter().flatten().chain(command.filter(|it| it.contains('/'))).for_each(resolve);
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> anyhow::Result<Kubeconfig> {
        parse(text.as_bytes(), Path::new("/home/me"))
    }

    #[test]
    fn a_slip_is_placed_but_not_quoted() {
        for (text, line) in [
            ("users:\n- name: me\n  user:\n    token: hunter2\n   oops: [", 5),
            ("users:\n- name: me\n  user: hunter2\n", 3),
        ] {
            let error = format!("{:#}", parsed(text).unwrap_err());
            assert!(error.ends_with(&format!("at line {line}")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn relative_paths_start_from_the_files_folder() {
        let text = "\u{feff}clusters:\r\n- {name: a, cluster: {certificate-authority: ca.crt}}\r\n\
            ---\r\n---\r\nusers:\r\n\
            - {name: a, user: {client-key: /a.key, tokenFile: token, exec: {command: bin/login}}}\r\n\
            - {name: b, user: {exec: {command: aws}}}\r\n";
        let file = parsed(text).unwrap();
        let user = |index: usize| file.auth_infos[index].auth_info.clone().unwrap();
        let paths = [
            file.clusters[0].cluster.clone().unwrap().certificate_authority,
            user(0).client_key,
            user(0).token_file,
            user(0).exec.unwrap().command,
            user(1).exec.unwrap().command,
        ];
        let wanted = ["/home/me/ca.crt", "/a.key", "/home/me/token", "/home/me/bin/login", "aws"];
        assert_eq!(paths.map(Option::unwrap), wanted);
    }
}
