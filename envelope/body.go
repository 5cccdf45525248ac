package envelope

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"mime"
	"slices"
	"strings"
)

// maxDecompressed keeps a small message from filling the memory.
const maxDecompressed = 64 << 20

// DecodedBody returns the body decoded as the message declares: decompressed, if
// ContentEncoding is "gzip" or "deflate", and converted to UTF-8, if ContentType
// or ContentEncoding names another charset. It may return Body itself, so the
// result is read-only.
//
// It fails for an encoding or charset that it does not know, for bytes that are
// not valid in it, and for a body that decompresses to more than 64 MiB.
func (m Message) DecodedBody() ([]byte, error) { return formatOf(&m).decode(m.Body) }

// A format is what a message declares about its body.
type format struct {
	encodings []string // in the order in which they were applied
	charset   string   // empty for UTF-8, and for none
}

func formatOf(m *Message) (f format) {
	// Celery and Spring put a charset here, and Spring writes "gzip:UTF-8".
	for rest := m.ContentEncoding; rest != ""; {
		name := rest
		if i := strings.IndexAny(rest, ",:"); i >= 0 {
			name, rest = rest[:i], rest[i+1:]
		} else {
			rest = ""
		}
		switch name = strings.TrimSpace(name); {
		case needsNoConversion(name):
		case findCharset(name) != nil:
			f.charset = name
		default:
			f.encodings = append(f.encodings, name)
		}
	}
	if name := charsetParameter(m.ContentType); name != "" {
		if f.charset = name; needsNoConversion(name) {
			f.charset = ""
		}
	}
	return f
}

func charsetParameter(contentType string) string {
	_, parameters, found := strings.Cut(contentType, ";")
	if !found {
		return ""
	}
	if strings.EqualFold(strings.TrimSpace(parameters), "charset=utf-8") { // the usual case, without allocating
		return "utf-8"
	}
	_, parsed, _ := mime.ParseMediaType(contentType)
	return parsed["charset"]
}

func needsNoConversion(name string) bool {
	return isOneOf(name, "", "utf-8", "utf8", "us-ascii", "ascii", "identity", "binary", "7bit", "8bit")
}

func isOneOf(name string, names ...string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

func (f format) plain() bool { return f.encodings == nil && f.charset == "" }

func (f format) decode(body []byte) (_ []byte, err error) {
	for _, name := range slices.Backward(f.encodings) {
		if body, err = decompress(name, body); err != nil {
			return nil, fmt.Errorf("content encoding %q: %w", name, err)
		}
	}
	if f.charset != "" {
		if body, err = toUTF8(f.charset, body); err != nil {
			return nil, fmt.Errorf("charset %q: %w", f.charset, err)
		}
	}
	return body, nil
}

func decompress(encoding string, body []byte) (_ []byte, err error) {
	var r io.Reader
	switch {
	case isOneOf(encoding, "gzip", "x-gzip"):
		r, err = gzip.NewReader(bytes.NewReader(body))
	case isOneOf(encoding, "deflate"):
		r, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return nil, errors.New("it is not gzip, deflate or a known charset; send one of those, or give Decode a decoder that reads it")
	}
	if err != nil {
		return nil, err
	}
	if body, err = io.ReadAll(io.LimitReader(r, maxDecompressed+1)); len(body) > maxDecompressed {
		return nil, fmt.Errorf("it unpacks to more than %d MiB; send smaller messages, or give Decode a decoder that unpacks them", maxDecompressed>>20)
	}
	return body, err
}
