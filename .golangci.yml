version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, misspell, nilerr, nolintlint, rowserrcheck, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling] # Close and Fprint, whose errors nobody can act on
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
