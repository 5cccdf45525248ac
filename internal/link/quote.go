package link

import (
	"strings"
	"unicode"
)

// CanQuote reports whether the broker can put name in an error. RabbitMQ 3 closes
// the connection instead if the name, or the vhost's, is not Latin-1. So where it
// cannot, ask nothing whose usual answer is an error, such as whether a queue exists.
func (s *Session) CanQuote(name string) bool {
	version, _ := s.conn.Properties["version"].(string)
	return !strings.HasPrefix(version, "3.") ||
		!strings.ContainsFunc(name+s.conn.Config.Vhost, func(r rune) bool { return r > unicode.MaxLatin1 })
}
