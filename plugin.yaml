# Makes `helm oplift check ...` run the oplift on PATH: `helm plugin install <this repository>`.
name: oplift
version: 0.1.0
usage: Check an upgrade against the cluster's stored resources
description: |
  `helm oplift check` and `helm oplift upgrade-crds` take the arguments of `helm upgrade`.
platformCommand:
  - command: oplift
