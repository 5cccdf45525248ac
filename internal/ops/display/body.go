package display

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

const (
	// binaryShare is the part of a limit that binary gets, since few people read more of it.
	binaryShare = 32

	// maxIndented bounds the size of a body times its depth, which is about what indenting can add.
	maxIndented = 64 << 20
)

// A Body is the body of a message as people can read it.
type Body struct {
	Kind string // "JSON", "text" or "binary"
	Text string // indented, or a hex dump; it has been through [Text]
	Cut  bool
}

// NewBody cuts text after limit bytes, and binary sooner. A limit of 0 is none.
func NewBody(body []byte, limit int) Body {
	if !LooksLikeText(body) {
		cut := limit > 0 && len(body) > limit/binaryShare
		if cut {
			body = body[:limit/binaryShare]
		}
		return Body{"binary", hex.Dump(body), cut}
	}
	kind := "text"
	var indented bytes.Buffer
	if int64(bracketDepth(body))*int64(len(body)) <= maxIndented && json.Indent(&indented, bytes.TrimSpace(body), "", "  ") == nil {
		kind, body = "JSON", indented.Bytes()
	}
	if limit > 0 && len(body) > limit {
		return Body{kind, Text(Truncate(string(body[:limit+1]), limit)), true}
	}
	return Body{kind, Text(string(body)), false}
}

// IsText reports whether body is UTF-8 with no control characters but tabs and line ends.
func IsText(body []byte) bool {
	return utf8.Valid(body) && !bytes.ContainsFunc(body, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) })
}

// LooksLikeText is IsText, but also accepts text in a charset that is not declared, which is a usual reason for a dead letter.
func LooksLikeText(body []byte) bool {
	valid := bytes.ToValidUTF8(body, nil)
	return IsText(valid) && len(valid) >= len(body)/2
}

// bracketDepth returns how deep JSON is nested.
func bracketDepth(text []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
			deepest = max(deepest, depth)
		case c == ']' || c == '}':
			depth--
		}
	}
	return deepest
}
