package main

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/queues"
)

func partitionRows(s *queues.Status) [][]string {
	rows := [][]string{strings.Fields("PARTITION READY BACKLOG RETRYING SUSPECTS OWNER")}
	for _, p := range s.Partitions {
		owner := cmp.Or(p.Owner, "-")
		if p.Owner == "" && (p.Consumers == nil || *p.Consumers > 0) {
			owner = "?"
		}
		rows = append(rows, []string{p.Queue + whyNotCounted(p.Err), number(p.Ready), number(p.Backlog), number(p.Retrying), number(p.Suspects), owner})
	}
	return rows
}

func whyNotCounted(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, broker.ErrNotFound):
		return " (does not exist)"
	case errors.Is(err, broker.ErrNoPermission):
		return hidden
	}
	return " (unavailable)"
}

func number(n *int) string {
	if n == nil {
		return "?"
	}
	return strconv.Itoa(*n)
}
