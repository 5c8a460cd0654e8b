//go:build !linux

package files

const pin = 0

// Elsewhere one file usually has many spellings, which would get round a grant's except.
const supported = false
