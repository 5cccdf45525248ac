package letters

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
)

const (
	maxReason = 64 // bytes

	// A consumer may have cut an error of this length, so its last line means nothing.
	cutErrorLength = 2000
)

// A Cause is what like failures have in common.
type Cause struct {
	Reason  string
	Pattern string // the first and the last line of the error, with numbers, IDs and addresses masked
}

// CauseOf returns the Cause of l.
func CauseOf(l *dlx.Letter) Cause {
	return Cause{display.Truncate(string(l.Reason), maxReason), pattern(l.Error)}
}

// ID names the Cause, the same in every process.
func (c Cause) ID() string {
	sum := sha256.Sum256([]byte(c.Reason + "\x00" + c.Pattern))
	return hex.EncodeToString(sum[:6])
}

// pattern includes the last line, since that is where a Python traceback names its error.
func pattern(text string) string {
	first, rest, hasMore := strings.Cut(strings.TrimSpace(text), "\n")
	if !hasMore || len(text) >= cutErrorLength {
		return mask(first)
	}
	return mask(first) + " ... " + mask(rest[strings.LastIndexByte(rest, '\n')+1:])
}
