package letters

import (
	"bytes"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/ops/display"
)

const (
	// masked stands for a number, an ID or an address.
	masked = "#"

	maxPattern = 300 // bytes, for each line

	digits = "0123456789"
)

// camelCase matches a name such as ErrWrongLength or parseHTTPHeader.
var camelCase = regexp.MustCompile(`^[a-z]*[A-Z]{0,5}([A-Z][a-z]{2,})+$`)

// mask returns a line with one mark for each run of values that vary.
func mask(text string) string {
	out := make([]byte, 0, min(len(text), 2*maxPattern))
	previous := ""
	for lastMark := -1; text != "" && len(out) <= maxPattern; { // lastMark is where the latest mark ends
		gap, word := nextWord(text)
		out, text = append(out, gap...), text[len(gap)+len(word):]
		switch {
		case !varies(word, text) || isCode(previous, word):
			out = append(out, word...)
		case lastMark >= 0 && len(bytes.Trim(out[lastMark:], " ,:[]>-")) == 0: // a list, a date and time, or two addresses
			out = out[:lastMark]
		default:
			out = append(out, masked...)
			lastMark = len(out)
		}
		previous = word
	}
	return display.Truncate(strings.TrimSpace(string(out)), maxPattern)
}

// nextWord returns the first word of text, and what is before it. A word may have inner
// punctuation, as a UUID, a decimal number, an address or a host name has.
func nextWord(text string) (gap, word string) {
	start := 0
	for ; start < len(text); start++ {
		if n := ipv6Length(text[start:]); n > 0 {
			return text[:start], text[start : start+n]
		}
		signed := (text[start] == '-' || text[start] == '+') && start+1 < len(text) && isDigit(text[start+1])
		if signed || letterLength(text[start:]) > 0 {
			break
		}
	}
	end := start
	for i := start; i < len(text); {
		if n := letterLength(text[i:]); n > 0 {
			i += n
			end = i
		} else if strings.IndexByte("-_.@+%", text[i]) >= 0 {
			i++
		} else {
			break
		}
	}
	return text[:start], text[start:end]
}

// letterLength returns the length of the letter or digit that text starts with, or 0. Letters of three
// bytes do not count: Chinese, Japanese and Thai have no spaces, so a number would mask its whole sentence.
func letterLength(text string) int {
	if c := text[0]; isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' {
		return 1
	} else if r, size := utf8.DecodeRuneInString(text); size == 2 && unicode.IsLetter(r) {
		return size
	}
	return 0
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
	if strings.Count(text[:n], ":") < 2 || !strings.ContainsAny(text[:n], digits) || n < len(text) && letterLength(text[n:]) > 0 {
		return 0
	} else if _, err := netip.ParseAddr(strings.Trim(text[:n], "[]")); err != nil {
		return 0
	}
	return n
}

// varies reports whether word, which is followed by rest, is a number, an ID, an address or part of a date.
func varies(word, rest string) bool {
	switch {
	case strings.ContainsAny(word, digits):
		return !isTerm(word)
	case strings.ContainsAny(word, "@:"):
		return true
	case len(rest) > 1 && rest[0] == ':' && isDigit(rest[1]): // a host and its port, unless it is a file and its line
		return word == "localhost" || strings.Contains(word, ".") && !strings.HasSuffix(word, ".go")
	case isDayOrMonth(word):
		return strings.ContainsAny(rest[:min(len(rest), len(", September 1"))], digits)
	}
	return isRandom(word)
}

// isCode reports whether word says what kind of failure it is, as in "status 503". It follows previous.
func isCode(previous, word string) bool {
	if strings.EqualFold(previous, "SQLSTATE") {
		return len(word) == len("40P01")
	} else if len(word) > 3 || strings.Trim(word, digits) != "" {
		return false
	}
	switch strings.ToLower(previous) {
	case "status", "code", "statuscode", "status_code", "http", "errno", "signal", "returned", "responded":
		return len(word) == 3 || !strings.HasSuffix(previous, "ed") // not "returned 2 rows"
	}
	return false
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

func isDayOrMonth(word string) bool {
	switch word {
	case "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday",
		"Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
		"January", "February", "March", "April", "June", "July", "August", "September", "October", "November", "December":
		return true
	}
	return false
}

// isRandom recognizes an ID that happens to have no digit: hex, or letters whose case changes far more often than in a name.
// After a prefix, as in cus_NffrFeUfNVxHib, any mixed case will do that is not a name's.
func isRandom(whole string) bool {
	word := whole[strings.LastIndexAny(whole, "_-")+1:]
	if len(word) >= 6 && (strings.Trim(word, "abcdef") == "" || strings.Trim(word, "ABCDEF") == "") {
		return len(word) >= 8 || !slices.Contains([]string{"facade", "decade", "accede", "efface", "deface"}, strings.ToLower(word))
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
	return changes >= 3 && (word != whole || vowels*4 < len(word) || changes*5 >= len(word)*3) && !camelCase.MatchString(word)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
