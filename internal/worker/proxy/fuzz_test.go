package proxy

import (
	"bytes"
	"countersign/internal/text/redact"
	"testing"
)

func FuzzFrames(f *testing.F) {
	const secret = "s3cr"
	f.Add([]byte("\x01\x02s3\x89\x04s3cr\x80\x03cr!\x82\x7e\x00\x01a"))
	masker := redact.NewMasker(secret)
	f.Fuzz(func(t *testing.T, frames []byte) {
		var out bytes.Buffer
		_ = maskFrames(&out, bytes.NewReader(frames), masker) // What it passed on before a fault counts too.
		var message []byte
		for out.Len() > 0 {
			first, size, err := readFrameHead(&out)
			if err != nil || size > int64(out.Len()) {
				t.Fatalf("it wrote a broken frame: %v", err)
			}
			seen := out.Next(int(size))
			if first&controlBit == 0 {
				message = append(message, seen...)
				seen = message
			}
			if bytes.Contains(seen, []byte(secret)) {
				t.Fatalf("the client got %q", seen)
			}
			if first&controlBit == 0 && first&finalBit != 0 {
				message = nil
			}
		}
	})
}
