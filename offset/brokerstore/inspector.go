package brokerstore

import (
	"github.com/ackq/ackq/internal/chunks"
)

// Inspection implements stream.Inspector. Only package stream can use the result.
func (s *Store) Inspection() chunks.Handle { return chunks.NewHandle(s.inspector) }
