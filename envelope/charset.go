package envelope

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
)

const utf8BOM = "\uFEFF"

// findCharset returns nil for an unknown name. It follows the WHATWG Encoding
// Standard, which has the names that senders really write, such as cp1252.
func findCharset(name string) encoding.Encoding {
	charset, _ := htmlindex.Get(name)
	return charset
}

// toUTF8 converts text from the named charset. A byte-order mark overrules the name.
func toUTF8(name string, text []byte) ([]byte, error) {
	markedUTF8 := bytes.HasPrefix(text, []byte(utf8BOM))
	if markedUTF8 && !utf8.Valid(text) {
		return nil, errors.New("it is marked as UTF-8, but has bytes that are not; have the sender leave out the byte-order mark")
	} else if markedUTF8 || hasUTF16BOM(text) {
		return stripBOM(text)
	}
	charset := findCharset(name)
	if charset == nil {
		return nil, errors.New("it is not supported; send UTF-8, or use the charset's standard name, such as windows-1252")
	}
	return convert(charset, text)
}

func hasUTF16BOM(text []byte) bool {
	return bytes.HasPrefix(text, []byte("\xFF\xFE")) || bytes.HasPrefix(text, []byte("\xFE\xFF"))
}

// stripBOM removes a byte-order mark, and converts text that it marks as UTF-16.
func stripBOM(text []byte) ([]byte, error) {
	switch {
	case !hasUTF16BOM(text):
		return bytes.TrimPrefix(text, []byte(utf8BOM)), nil
	case len(text)%2 != 0:
		return nil, errors.New("it is marked as UTF-16, but has an odd number of bytes")
	}
	order := unicode.BigEndian
	if text[0] == 0xFF {
		order = unicode.LittleEndian
	}
	converted, err := convert(unicode.UTF16(order, unicode.IgnoreBOM), text[2:])
	if err != nil {
		return nil, errors.New("it is marked as UTF-16, but has half of a surrogate pair")
	}
	return converted, nil
}

func convert(charset encoding.Encoding, text []byte) ([]byte, error) {
	converted, err := charset.NewDecoder().Bytes(text)
	if err != nil || !bytes.Contains(converted, []byte("\uFFFD")) {
		return converted, err
	}
	// A decoder writes U+FFFD for bytes that it cannot read. Only one that the sender wrote converts back.
	if back, err := charset.NewEncoder().Bytes(converted); err != nil || !bytes.HasSuffix(back, text) {
		return nil, errors.New("the body has bytes that are not valid in it; have the sender declare the charset that it uses")
	}
	return converted, nil
}
