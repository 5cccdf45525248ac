package letters

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
)

const (
	// masked stands for a number, an ID or an address.
	masked = "#"

	maxPattern = 300 // bytes
	maxReason  = 64
)

// A Cause is what like failures have in common.
type Cause struct {
	Reason  string
	Pattern string // the first line of the error, with numbers, IDs and addresses masked
}

// CauseOf returns the Cause of l.
func CauseOf(l *dlx.Letter) Cause {
	return Cause{display.Truncate(string(l.Reason), maxReason), display.Truncate(mask(l.Error), maxPattern)}
}

// ID names the Cause, the same in every process.
func (c Cause) ID() string {
	sum := sha256.Sum256([]byte(c.Reason + "\x00" + c.Pattern))
	return hex.EncodeToString(sum[:6])
}

// mask returns the first line of text, with one mark for each run of values that vary.
func mask(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n")
	out := make([]byte, 0, min(len(text), maxPattern+maxReason))
	for lastMark := -1; text != "" && len(out) <= maxPattern; { // lastMark is where the latest mark ends
		gap, word := nextWord(text)
		out, text = append(out, gap...), text[len(gap)+len(word):]
		switch {
		case !varies(word, text):
			out = append(out, word...)
		case lastMark >= 0 && strings.Trim(string(out[lastMark:]), " ,:[]>-") == "": // a list, a date and time, or two addresses
			out = out[:lastMark]
		default:
			out = append(out, masked...)
			lastMark = len(out)
		}
	}
	return strings.TrimSpace(string(out))
}

// nextWord returns the first word of text, and what is before it. A word may have inner
// punctuation, as a UUID, a decimal number, an address or a host name has.
func nextWord(text string) (gap, word string) {
	start := 0
	for ; start < len(text) && !isAlphanumeric(text[start]); start++ {
		if n := ipv6Length(text[start:]); n > 0 {
			return text[:start], text[start : start+n]
		} else if (text[start] == '-' || text[start] == '+') && start+1 < len(text) && isDigit(text[start+1]) {
			break
		}
	}
	if n := ipv6Length(text[start:]); n > 0 {
		return text[:start], text[start : start+n]
	}
	end := start
	for i := start; i < len(text) && (isAlphanumeric(text[i]) || strings.IndexByte("-_.@+%", text[i]) >= 0); i++ {
		if isAlphanumeric(text[i]) {
			end = i + 1
		}
	}
	return text[:start], text[start:end]
}

// ipv6Length returns the length of the IPv6 address that text starts with, with any brackets, or 0.
func ipv6Length(text string) int {
	const longest = len("[0000:0000:0000:0000:0000:0000:0000:0000]")
	n := 0
	for n < min(len(text), longest) && strings.IndexByte("0123456789abcdefABCDEF:[]", text[n]) >= 0 {
		if n++; text[n-1] == ']' {
			break
		}
	}
	if strings.Count(text[:n], ":") < 2 || n < len("::1") || n < len(text) && isAlphanumeric(text[n]) {
		return 0
	} else if _, err := netip.ParseAddr(strings.Trim(text[:n], "[]")); err != nil {
		return 0
	}
	return n
}

// varies reports whether word, which is followed by rest, is a number, an ID or an address.
func varies(word, rest string) bool {
	switch {
	case strings.ContainsAny(word, "0123456789"):
		return !isTerm(word)
	case strings.ContainsAny(word, "@:"):
		return true
	case len(rest) > 1 && rest[0] == ':' && isDigit(rest[1]): // a host and its port, unless it is a file and its line
		return word == "localhost" || strings.Contains(word, ".") && !strings.HasSuffix(word, ".go")
	}
	return isRandom(word[strings.LastIndexAny(word, "_-")+1:])
}

// isTerm reports whether a word with digits is a usual technical name.
func isTerm(word string) bool {
	switch strings.ToLower(word) {
	case "x509", "utf8", "utf-8", "utf-16", "base64", "sha1", "sha256", "md5", "http2", "oauth2", "s3", "3ds",
		"tcp4", "tcp6", "ipv4", "ipv6", "int32", "int64", "uint32", "uint64", "float32", "float64":
		return true
	}
	return false
}

// isRandom recognizes an ID that happens to have no digit: hex, or letters whose case changes far more often than in a name.
func isRandom(word string) bool {
	if len(word) >= 6 && (strings.Trim(word, "abcdef") == "" || strings.Trim(word, "ABCDEF") == "") {
		return len(word) >= 8 || !strings.Contains("facade decade accede efface deface", strings.ToLower(word))
	} else if len(word) < 12 {
		return false
	}
	changes, upper, vowels := 0, false, 0
	for i, r := range word {
		if i > 0 && unicode.IsUpper(r) != upper {
			changes++
		}
		if upper = unicode.IsUpper(r); strings.ContainsRune("aeiouAEIOU", r) {
			vowels++
		} else if r >= utf8.RuneSelf || r == '.' {
			return false
		}
	}
	return changes >= 3 && (vowels*4 < len(word) || changes*5 >= len(word)*3)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAlphanumeric(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }
