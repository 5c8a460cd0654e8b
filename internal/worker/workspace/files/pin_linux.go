package files

import "golang.org/x/sys/unix"

// pin opens a name of any kind without reading it, so it needs no read permission and wakes no device.
const pin = unix.O_PATH

const supported = true
