package display

import "strings"

// Unlink breaks up the URLs in a text, of which a phone or a mail reader would make links.
// A bare host name stays as it is, since it cannot be told from a file's name.
func Unlink(text string) string { return strings.ReplaceAll(text, "://", "[:]//") }
