//! A scratch folder that boots, merges `/etc` and loses power as an ostree host does.
//!
//! The user who runs the tests plays root.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use machinist_api::node::{HostImage, Target};
use machinist_layer::index::{Compression, Filesystem, LayerIndex};
use machinist_layer::{Inputs, Stage, Supplied, WriteOutcome};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bootc::{Deployment, Deployments};
use crate::host::Host;
use crate::live::state::{self, State};
use crate::live::{applied, fetch};

const BASE_FILE: (&str, &str) = ("etc/base.conf", "base");

/// Units run unless a file in `units` says otherwise. A restart fails while `/etc/broken` exists.
const SYSTEMCTL: &str = r#"#!/bin/sh
root=${0%/usr/bin/*} verb=$1
[ "$verb" = show ] || { echo "$*" >>"$root/calls"; [ "$verb" != restart ] || [ ! -e "$root/etc/broken" ]; exit; }
shift 3
for unit; do
  echo "Id=$unit"
  cat "$root/units/$unit" 2>/dev/null
  printf 'LoadState=loaded\nActiveState=active\nCanReload=yes\n\n'
done
"#;
const MOUNT: &str = "#!/bin/sh\nrm -r \"$3\" && ln -s \"$2\" \"$3\"\n";
/// Ends the script before a call that changes files, once the number in `fuse` has burnt down.
const FUSE: &str = r#"
burn() {
  if read -r left <"$root/fuse"; then
    [ "$left" != 0 ] || { kill -s KILL $$; exit 1; }
    echo $((left - 1)) >"$root/fuse"
  fi
  command "$@"
}
mv() { burn mv "$@"; }
rm() { burn rm "$@"; }
rmdir() { burn rmdir "$@"; }
chmod() { burn chmod "$@"; }
sync() { burn true; }
"#;

/// What is at each path: `MODE TEXT`, `-> TARGET` or `directory MODE`.
pub(super) type Tree = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Image {
    pub(super) name: HostImage,
    layer: Vec<u8>,
}

impl Image {
    pub(super) fn new(mut config: Value) -> Self {
        let mut base = tar::Builder::new(Vec::new());
        for (path, text) in [BASE_FILE, ("etc/passwd", "root:x:0:0::/:/bin/sh"), ("sysroot/a", "")]
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            base.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        let index = LayerIndex::read(&*base.into_inner().unwrap(), Compression::None).unwrap();
        config["ignition"]["version"] = "3.5.0".into();
        let inputs = Inputs {
            config: &machinist_ignition::parse_value(config.clone()).unwrap().config,
            kernel_arguments: &[],
            architecture: "amd64",
            name: "rendered",
            spec: &json!({"config": config}),
            stage: Stage::Final,
            trust: None,
            allowed_secrets: None,
        };
        let filesystem = Filesystem::new(vec![Arc::new(index)]);
        let written = machinist_layer::write(&filesystem, &inputs, &Supplied::default());
        let WriteOutcome::Written(layer) = written.unwrap() else { panic!("it needs base files") };
        let reference = format!("registry.example.com/os@{}", layer.digest);
        let name = HostImage { reference, digest: layer.digest, version: None };
        Self { name, layer: layer.blob.into() }
    }

    pub(super) fn target(&self) -> Target {
        Target { reference: self.name.reference.clone(), ..Target::default() }
    }

    fn unpack(&self, folder: &Path) {
        put(folder, BASE_FILE.0, Some(&format!("644 {}", BASE_FILE.1)));
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&*self.layer));
        archive.set_preserve_permissions(true);
        archive.unpack(folder).unwrap();
    }

    pub(super) fn etc(&self) -> Tree {
        let folder = TempDir::new().unwrap();
        self.unpack(folder.path());
        read_tree(&folder.path().join("etc"))
    }
}

pub(super) struct Machine {
    pub(super) host: Host,
    pub(super) booted: Image,
    pub(super) staged: Option<Image>,
    /// With that deployment's own `/etc`.
    pub(super) rollback: Option<(Image, Tree)>,
    _folder: TempDir,
}

impl Machine {
    pub(super) fn install(image: &Image) -> Self {
        let folder = TempDir::new().unwrap();
        let host = Host::at(folder.path()).unwrap();
        let machine =
            Self { host, booted: image.clone(), staged: None, rollback: None, _folder: folder };
        put(&machine.path(""), "var", Some("directory 755"));
        machine.set_fuse(None);
        machine.set_etc(&image.etc());
        machine.boot();
        machine
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.host.path(path)
    }

    pub(super) fn deployments(&self) -> Deployments {
        let of = |image: &Image| Deployment { image: image.name.clone(), ..Deployment::default() };
        let staged = self.staged.as_ref().map(of);
        Deployments { booted: of(&self.booted), staged, ..Deployments::default() }
    }

    pub(super) fn in_effect(&self) -> String {
        applied(&self.host).unwrap_or_else(|| self.booted.name.clone()).digest
    }

    /// Stands for the registry.
    pub(super) fn fetch(&self, image: &Image) {
        let (host, mut state) = (&self.host, State::load(&self.host));
        if !state.known.contains(&image.name) {
            state.prune(host).unwrap();
            let booted = state::inventory(host, None).unwrap();
            let kept = fetch::keep_layer(host, &booted, &mut &*image.layer, Compression::Gzip);
            state.add(host, &image.name, &kept.unwrap().unwrap()).unwrap();
        }
    }

    /// The scripts die after so many calls that change files.
    pub(super) fn set_fuse(&self, calls: Option<usize>) {
        fs::write(self.path("fuse"), calls.map_or(String::new(), |it| format!("{it}\n"))).unwrap();
    }

    /// The calls of systemctl that have changed something since the last time.
    pub(super) fn take_calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        fs::write(self.path("calls"), "").unwrap();
        calls.lines().filter(|it| !it.starts_with("reset-failed")).map(str::to_owned).collect()
    }

    /// Says whether the script succeeded.
    pub(super) fn script(&self, name: &str, action: &str) -> bool {
        let mut command = Command::new("/bin/sh");
        command.arg(self.path("usr/libexec/machinist").join(name)).arg(action).arg(self.path("."));
        let output = command.output().unwrap();
        print!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.success()
    }

    /// The rest of a clean shutdown, after `live close`.
    pub(super) fn finalize(&mut self) {
        let Some(staged) = self.staged.take() else { return };
        let (shipped, own, mut merged) = (self.booted.etc(), self.etc(), staged.etc());
        for removed in shipped.keys().filter(|path| !own.contains_key(*path)) {
            merged.retain(|path, _| !Path::new(path).starts_with(removed));
        }
        for (path, state) in own.iter().filter(|(path, state)| shipped.get(*path) != Some(state)) {
            let parents = Path::new(path).ancestors().skip(1).filter_map(|it| it.to_str());
            for parent in parents.filter(|it| !it.is_empty()) {
                merged.entry(parent.into()).or_insert_with(|| own[parent].clone());
            }
            if !state.starts_with("directory") || !merged.contains_key(path) {
                merged.insert(path.clone(), state.clone());
            }
        }
        self.rollback = Some((std::mem::replace(&mut self.booted, staged), own));
        self.set_etc(&merged);
    }

    pub(super) fn swap_deployments(&mut self) {
        let (image, etc) = self.rollback.take().unwrap();
        let own = self.etc();
        self.rollback = Some((std::mem::replace(&mut self.booted, image), own));
        self.set_etc(&etc);
    }

    /// Starts the booted image's units in order. If the fuse ends one, the host boots again.
    pub(super) fn boot(&self) {
        for folder in ["run", "usr", "unpacked"] {
            let _ = fs::remove_dir_all(self.path(folder));
        }
        let (root, own) = (self.path("unpacked"), fs::metadata(self.path("")).unwrap());
        self.booted.unpack(&root);
        fs::rename(root.join("etc"), root.join("usr/etc")).unwrap();
        put(&root, "usr/lib/passwd", Some(&format!("644 root:x:{}:{}:::\n", own.uid(), own.gid())));
        put(&root, "usr/lib/group", Some(&format!("644 root:x:{}:\n", own.gid())));
        put(&root, "usr/bin/systemctl", Some(&format!("755 {SYSTEMCTL}")));
        put(&root, "usr/bin/mount", Some(&format!("755 {MOUNT}")));
        let library = root.join("usr/libexec/machinist/attempt.sh");
        fs::write(&library, fs::read_to_string(&library).unwrap() + FUSE).unwrap();
        // A file that this process has had open cannot be run while another thread's child has it.
        let copy =
            Command::new("cp").arg("-a").arg(root.join("usr")).arg(self.path("usr")).status();
        assert!(copy.unwrap().success());

        let undo = || !self.path("etc/.machinist-live").exists() || self.script("live", "undo");
        let is_undone = undo();
        self.set_fuse(None);
        assert!(is_undone || undo());
        assert!(self.script("deliver", "all") && self.script("live", "open"));
    }

    pub(super) fn etc(&self) -> Tree {
        read_tree(&self.path("etc"))
    }

    fn set_etc(&self, tree: &Tree) {
        let _ = fs::remove_dir_all(self.path("etc"));
        tree.iter().for_each(|(path, state)| put(&self.path("etc"), path, Some(state)));
    }
}

pub(super) fn read_tree(top: &Path) -> Tree {
    let describe = |entry: walkdir::DirEntry| {
        let (path, mode) = (entry.path(), entry.path().symlink_metadata().unwrap().mode() & 0o7777);
        let state = match fs::read_link(path) {
            Ok(target) => format!("-> {}", target.display()),
            Err(_) if path.is_dir() => format!("directory {mode:o}"),
            Err(_) => format!("{mode:o} {}", fs::read_to_string(path).unwrap()),
        };
        (path.strip_prefix(top).unwrap().display().to_string(), state)
    };
    walkdir::WalkDir::new(top).min_depth(1).into_iter().map(Result::unwrap).map(describe).collect()
}

/// Gives `path` a state of a [`Tree`], or removes it.
pub(super) fn put(top: &Path, path: &str, state: Option<&str>) {
    let path = top.join(path);
    let _ = fs::remove_file(&path);
    let Some((first, rest)) = state.and_then(|state| state.split_once(' ')) else { return };
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mode = match first {
        "->" => return symlink(rest, path).unwrap(),
        "directory" => fs::create_dir_all(&path).map(|()| rest),
        mode => fs::write(&path, rest).map(|()| mode),
    };
    let mode = u32::from_str_radix(mode.unwrap(), 8).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
