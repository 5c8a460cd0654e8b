package proxy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
)

const (
	// maxWhole is the longest body that is read whole, and maxMemory is for all of them together.
	maxWhole  = 128 << 20
	maxMemory = 256 << 20
)

// hopByHop are the headers that concern one connection, or the framing on it. They are never passed on.
var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect", "Http2-Settings",
}

// endToEnd returns a copy of the headers without those.
func endToEnd(header http.Header) http.Header {
	kept := header.Clone()
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		kept.Del(strings.TrimSpace(name))
	}
	for _, name := range hopByHop {
		delete(kept, name)
	}
	return kept
}

// describe fills in what the broker is told. target is the origin that the connection was opened to, or "".
func (x *exchange) describe(target string) {
	r := x.request
	x.Method, x.URL = r.Method, r.RequestURI
	switch {
	case r.Method == http.MethodConnect && target == "":
		x.URL = "https://" + r.Host + "/"
	case strings.HasPrefix(r.RequestURI, "/"):
		x.URL = target + r.RequestURI
	}
	u, err := origin.Parse(x.URL)
	if err != nil {
		return // The broker says why.
	}
	x.URL = u.String()
	x.Refusal, _ = errors.AsType[*effect.Refusal](x.check(u, target))
}

// check reads the headers and, of a push, the refs. It returns an *effect.Refusal or nil.
func (x *exchange) check(u origin.URL, target string) error {
	r := x.request
	host, _ := origin.Parse(u.Scheme + "://" + r.Host)
	switch {
	// guard "proxy: a connection keeps to its origin"
	case target != "" && (u.Origin() != target || host.Origin() != target):
		return effect.Refuse(reasons.InvalidHeader, "the request names another host than its connection was opened to")
	case r.Method == http.MethodConnect && target != "":
		return effect.Refuse(reasons.InvalidMethod, "CONNECT is refused inside a connection that CONNECT opened")
	case r.Method == http.MethodConnect:
		return nil
	case r.Method != strings.ToUpper(r.Method):
		return effect.Refuse(reasons.InvalidMethod, "write the method in capitals")
	case r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		return effect.Refuse(reasons.InvalidMethod, "%s takes no body", r.Method)
	case attach.SecretIn(x.URL) != "":
		return effect.Refuse(reasons.InvalidURL, "a secret is put only in a header, never in a URL; send its placeholder in one")
	}

	x.header = endToEnd(r.Header)
	delete(x.header, "Content-Length")
	x.Size = int64(len(u.Query))
	if err := x.readHeaders(); err != nil {
		return err
	}
	x.headerSize = x.Size
	x.Size += max(r.ContentLength, 0)

	x.AsksForPack = egress.AsksForPack(x.header)
	if !egress.IsPush(r.Method, u, x.header) {
		return nil
	}
	var commands bytes.Buffer
	var err error
	x.Push, err = egress.ReadPush(r.Method, u, x.header, io.TeeReader(r.Body, &commands), r.ContentLength)
	x.body = io.MultiReader(&commands, r.Body)
	return err
}

func (x *exchange) readHeaders() error {
	x.Secrets = map[string][]string{}
	for name, values := range x.header {
		if egress.OwnHeader(name) && name != "Accept-Encoding" && name != "Accept-Charset" {
			return effect.Refuse(reasons.InvalidHeader, "the header %.40s could change where the request goes; leave it out", name)
		}
		for _, value := range values {
			x.Size += int64(len(name) + len(": ") + len(value))
			c, err := readCredential(name, value)
			switch {
			case err != nil:
				return err
			case c.secret == "":
				x.Others = append(x.Others, name)
			default:
				x.Secrets[c.secret] = append(x.Secrets[c.secret], name)
			}
		}
	}
	return nil
}

// memory counts the bytes of bodies that are held whole.
type memory struct{ used atomic.Int64 }

// readWhole reads the body into memory, where it stays until the exchange ends. It returns an error if the client has gone.
func (x *exchange) readWhole(maxRequest int64) error {
	limit := min(maxRequest-x.headerSize, maxWhole)
	hash := sha256.New()
	var pieces []io.Reader
	var start []byte
	for ended := false; !ended && x.held <= limit; {
		var piece bytes.Buffer
		n, err := io.CopyN(&piece, x.body, egress.MaxText+1)
		ended = errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		x.held += n
		used := x.memory.used.Add(n)
		// guard "proxy: held bodies are bounded"
		if used > maxMemory {
			x.Refusal = &effect.Refusal{Reason: reasons.Busy, Message: "too many large requests wait for a person; try again when one has ended"}
			return nil
		}
		hash.Write(piece.Bytes())
		if pieces == nil {
			start = piece.Bytes()
		}
		pieces = append(pieces, &piece)
	}
	x.Size = x.headerSize + x.held
	if x.held > maxWhole {
		x.Refusal = &effect.Refusal{Reason: reasons.TooLarge, Message: "a request that needs a person can have at most 128 MiB; send it in parts"}
		return nil
	}

	x.body, x.length = io.MultiReader(pieces...), x.held
	x.Whole = &egress.Whole{BodySize: x.held, BodySHA256: hex.EncodeToString(hash.Sum(nil))}
	if x.held <= egress.MaxText && utf8.Valid(start) && bytes.IndexByte(start, 0) < 0 {
		x.Whole.Body = string(start)
	}
	for _, name := range slices.Sorted(maps.Keys(x.header)) {
		for _, value := range x.header[name] {
			x.Whole.Header = append(x.Whole.Header, name+": "+asText(value))
		}
	}
	if x.isWebSocket() {
		x.Whole.Header = append(x.Whole.Header, "Upgrade: websocket")
	}
	return nil
}

// asText quotes a value that is not UTF-8, or that looks quoted, so that no two values read alike.
func asText(value string) string {
	if !utf8.ValidString(value) || strings.Contains(value, `\x`) {
		return strconv.Quote(value)
	}
	return value
}
