// Package exactjson guards against the two things that package json changes
// without an error: text that is not Unicode, and integers too large for a float64.
package exactjson

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const escapeLen = len(`\u0000`)

// CheckText returns an error for JSON in which package json would replace something with U+FFFD.
func CheckText(data []byte) error {
	if !utf8.Valid(data) {
		for i := 0; ; {
			r, size := utf8.DecodeRune(data[i:])
			if r == utf8.RuneError && size == 1 {
				return fmt.Errorf("byte %#x at offset %d is not UTF-8", data[i], i)
			}
			i += size
		}
	}
	for rest := data; ; {
		i := bytes.IndexByte(rest, '\\')
		if i < 0 || len(rest)-i < escapeLen {
			return nil
		}
		rest = rest[i:]
		switch first := surrogate(rest); {
		case first == 0:
			rest = rest[2:]
		case utf16.DecodeRune(first, surrogate(rest[escapeLen:])) == unicode.ReplacementChar:
			return fmt.Errorf("%s at offset %d is half of a surrogate pair; the sender may have cut a string inside a character",
				rest[:escapeLen], len(data)-len(rest))
		default:
			rest = rest[2*escapeLen:]
		}
	}
}

// surrogate returns the surrogate whose escape data starts with, or 0.
func surrogate(data []byte) rune {
	if len(data) < escapeLen || data[0] != '\\' || data[1] != 'u' || data[2] != 'd' && data[2] != 'D' {
		return 0
	}
	if n, err := strconv.ParseUint(string(data[2:escapeLen]), 16, 16); err == nil && utf16.IsSurrogate(rune(n)) {
		return rune(n)
	}
	return 0
}
