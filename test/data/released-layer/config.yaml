apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-released
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  kernelArguments: [demo.version=old]
  config:
    ignition:
      version: 3.5.0
    passwd:
      users:
        - name: core
          sshAuthorizedKeys:
            - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHx1wsBvIUtCe8pnpj62IwUZxypNwbUZFJGNH9p64HOY test-only
            - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOKhL9vdWoYSWqXsdBQbhGL+qBFEd4MeNhOn7hveCcDv revoked
    storage:
      directories:
        - path: /var/lib/data
      links:
        - {path: /var/lib/demo/link, target: same}
      files:
        - {path: /var/lib/demo/same, contents: {source: "data:,same"}}
        - {path: /var/lib/demo/a b%h, contents: {source: "data:,old"}}
        - {path: /var/lib/demo/changed, contents: {source: "data:,old"}}
        - {path: /var/lib/demo/dropped, contents: {source: "data:,old"}}
        - {path: /var/lib/demo/dropped-edited, contents: {source: "data:,old"}}
        - {path: /var/lib/demo/dropped-replaced, contents: {source: "data:,old"}}
        - {path: /var/lib/demo/seed, contents: {source: "data:,old"}, overwrite: false}
        - {path: /usr/local/bin/tool, contents: {source: "data:,old"}, mode: 493}
        - path: /home/core/.config/app
          contents: {source: "data:,old"}
          user: {name: core}
          group: {name: core}
        # 70,000 times "x". A file of this size was delivered by another kind of line.
        - path: /var/lib/demo/big
          contents:
            compression: gzip
            source: data:;base64,H4sIAAAAAAACA+3BMQEAAADCoNqLbwlPoAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACAtwEoSGHFcBEBAA==
