// Package qrcode draws a QR code in a terminal.
package qrcode

import (
	"strings"

	"rsc.io/qr"
)

// quiet is the margin that a scanner needs, in modules.
const quiet = 2

// Draw returns a code for text, two rows of modules to a line. With colour it is black on white
// in any terminal. Without, the light modules are the ones that are drawn, as suits a dark one.
func Draw(text string, colour bool) (string, error) {
	code, err := qr.Encode(text, qr.L)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for y := -quiet; y < code.Size+quiet; y += 2 {
		if colour {
			out.WriteString("\x1b[97;40m")
		}
		for x := -quiet; x < code.Size+quiet; x++ {
			out.WriteString(cell(!code.Black(x, y), !code.Black(x, y+1)))
		}
		if colour {
			out.WriteString("\x1b[0m")
		}
		out.WriteString("\n")
	}
	return out.String(), nil
}

func cell(top, bottom bool) string {
	switch {
	case top && bottom:
		return "█"
	case top:
		return "▀"
	case bottom:
		return "▄"
	}
	return " "
}
