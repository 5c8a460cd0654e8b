# scripts/package runs nfpm in a folder that holds this one and the tree in root/usr.
name: countersign
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
priority: optional
maintainer: ${MAINTAINER}
license: MIT
description: |
  policy, phone approval and a kill switch for AI agents
  An agent proposes an action. A broker under another account holds the
  credentials, applies a policy, and records each decision in a signed log.
depends: [ca-certificates, passwd]
recommends: [bubblewrap]
contents:
  - src: root/usr
    dst: /usr
    type: tree
scripts:
  postinstall: packaging/setup
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
