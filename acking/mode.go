// Package acking says who acknowledges a message: the handler, or the broker
// as it delivers.
package acking

import (
	"fmt"
	"strings"
)

// A Mode is a way to acknowledge. Its text form is "manual" or "auto", read in
// any case, so it works in flags (flag.TextVar), the environment, JSON and YAML.
type Mode int

const (
	// Manual keeps a message on the broker until its handler gives a verdict:
	// at least once.
	Manual Mode = iota

	// Auto delivers messages that have already left their queue, with no prefetch
	// to set and no retries. At most once: a crash, a lost connection or a failing
	// handler loses messages. It is the broker's no-ack, except that a consumer
	// takes a backlog in portions, which it acks before any handler sees them.
	Auto
)

// String returns "manual" or "auto".
func (m Mode) String() string {
	switch m {
	case Manual:
		return "manual"
	case Auto:
		return "auto"
	}
	return fmt.Sprintf("Mode(%d)", int(m))
}

// MarshalText implements [encoding.TextMarshaler].
func (m Mode) MarshalText() ([]byte, error) {
	if m != Manual && m != Auto {
		return nil, fmt.Errorf("acking: unknown %v; use acking.Manual or acking.Auto", m)
	}
	return []byte(m.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text, as from an
// unset variable, is Manual.
func (m *Mode) UnmarshalText(text []byte) error {
	switch strings.ToLower(strings.TrimSpace(string(text))) {
	case "manual", "":
		*m = Manual
	case "auto":
		*m = Auto
	default:
		return fmt.Errorf(`acking: unknown mode %q; use "manual" or "auto"`, text)
	}
	return nil
}
