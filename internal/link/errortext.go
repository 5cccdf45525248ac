package link

import (
	"strings"
	"unicode"
)

// RabbitMQ closes the connection when it cannot encode an error text. Version 3 does
// so if the text is not Latin-1. Version 4 does so if it is not ASCII and must be cut
// to 255 bytes. With such names, avoid calls whose usual answer is an error.

// maxQuoted is the most bytes of a name and a vhost that leave room for the rest of a short error.
const maxQuoted = 150

// SafeInShortError reports whether the broker can put name in a short error, such as that it is missing.
func (s *Session) SafeInShortError(name string) bool {
	return s.SafeInLongError(name) || !s.isVersion3() && len(name)+len(s.conn.Config.Vhost) <= maxQuoted
}

// SafeInLongError is SafeInShortError for an error of any length, such as how a declaration differs.
func (s *Session) SafeInLongError(name string) bool {
	highest := rune(unicode.MaxASCII)
	if s.isVersion3() {
		highest = unicode.MaxLatin1
	}
	return !strings.ContainsFunc(name+s.conn.Config.Vhost, func(r rune) bool { return r > highest })
}

// IsASCII reports whether every version of the broker can put name in any error.
func (s *Session) IsASCII(name string) bool {
	return !strings.ContainsFunc(name+s.conn.Config.Vhost, func(r rune) bool { return r > unicode.MaxASCII })
}

func (s *Session) isVersion3() bool {
	version, _ := s.conn.Properties["version"].(string)
	return strings.HasPrefix(version, "3.")
}
