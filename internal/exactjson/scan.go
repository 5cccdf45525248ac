package exactjson

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
)

// longDigits is the length of the shortest integer that a float64 cannot hold.
const longDigits = 16

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// hasLongDigits checks every 16th byte, since every long run of digits includes one of those.
func hasLongDigits(data []byte) bool {
	for i := longDigits - 1; i < len(data); i += longDigits {
		start, end := i, i
		for end < len(data) && isDigit(data[end]) {
			end++
		}
		for end > i && start > 0 && isDigit(data[start-1]) {
			start--
		}
		if end-start >= longDigits {
			return true
		}
	}
	return false
}

func hasInexactInteger(data []byte) bool {
	for range inexactIntegers(data) {
		return true
	}
	return false
}

// inexactIntegers yields the integers in JSON that a float64 cannot hold, as slices of data.
func inexactIntegers(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := 0; i < len(data); {
			start := i
			switch i++; {
			case data[start] == '"':
				for ; i < len(data) && data[i] != '"'; i++ {
					if data[i] == '\\' {
						i++
					}
				}
				i++
			case data[start] == '-' || isDigit(data[start]):
				for i < len(data) && (isDigit(data[i]) || bytes.IndexByte([]byte(".eE+-"), data[i]) >= 0) {
					i++
				}
				if i-start >= longDigits && isInexactInteger(string(data[start:i])) && !yield(data[start:i]) {
					return
				}
			}
		}
	}
}

// isInexactInteger is false for a number with a fraction or an exponent: its sender chose floating point.
func isInexactInteger(number string) bool {
	whole, fraction, _ := strings.Cut(number, ".")
	if len(whole) < longDigits || strings.Trim(fraction, "0") != "" || strings.ContainsAny(whole, "eE") {
		return false
	}
	if n, err := strconv.ParseInt(whole, 10, 63); err == nil { // 63 bits, so that rounding cannot overflow
		return int64(float64(n)) != n
	}
	f, err := strconv.ParseFloat(whole, 64)
	return err != nil || strconv.FormatFloat(f, 'f', 0, 64) != whole
}
