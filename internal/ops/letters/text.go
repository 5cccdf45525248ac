package letters

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/envelope"
)

// Decoded returns the body of m unpacked and converted as m declares, or as it is if that fails.
func Decoded(m *envelope.Message) (body []byte, differs bool) {
	if decoded, err := m.DecodedBody(); err == nil && !bytes.Equal(decoded, m.Body) {
		return decoded, true
	}
	return m.Body, false
}

// HeaderText returns a header's value as plain text, or JSON if it has parts.
func HeaderText(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case []any, map[string]any:
		if data, err := json.Marshal(v); err == nil && !HasInvalidPart(v) {
			return string(data)
		}
	}
	return fmt.Sprint(v)
}

// HasInvalidPart reports whether a header has parts with text that is not UTF-8, which JSON would alter.
func HasInvalidPart(v any) bool {
	var parts []any
	switch v := v.(type) {
	case []any:
		parts = v
	case map[string]any:
		for name, part := range v {
			parts = append(parts, name, part)
		}
	}
	return slices.ContainsFunc(parts, func(part any) bool {
		text, _ := part.(string)
		return !utf8.ValidString(text) || HasInvalidPart(part)
	})
}
