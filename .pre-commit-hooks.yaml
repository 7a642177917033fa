- id: tollgate-check
  name: tollgate check
  description: Admit Tunnels, Proxies, Functions and NodePools as a cluster would.
  language: rust
  # The whole tree, as one file's verdict can depend on another.
  entry: tollgate check .
  pass_filenames: false
  types_or: [yaml, json]
