package sandbox

var oldModeAt, oldOpenFlagsAt map[uint32]uint32
