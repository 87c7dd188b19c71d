# The paths are relative to the repository's root, where buf is run with `--config`.
version: v2
modules:
  - path: proto
  - path: server/stored
breaking:
  use: [WIRE]
