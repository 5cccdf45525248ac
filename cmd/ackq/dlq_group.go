package main

import (
	"cmp"
	"strconv"
	"time"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

const maxGroupRows = 50 // in a table

type groupLine struct {
	Count   int        `json:"count"`
	Reason  string     `json:"reason"`
	Error   string     `json:"error"`
	First   *time.Time `json:"first_failed_at"`
	Last    *time.Time `json:"last_failed_at"`
	Other   bool       `json:"other,omitempty"`
	Cause   string     `json:"cause"`
	Example string     `json:"example"`
}

// groupError returns the error that all letters of g have, or else their pattern.
func groupError(g *letters.Group) string {
	if g.Varies {
		return g.Pattern
	}
	return g.Example
}

func (a *app) printGroupLines(gs *letters.Groups) error {
	for _, g := range gs.Largest(letters.MaxGroups) {
		line := groupLine{g.Count, g.Reason, groupError(&g), jsonTime(g.First), jsonTime(g.Last), g.Other(), g.ID, g.Example}
		if g.Other() {
			line.Cause = "" // --cause cannot select these
		}
		if err := a.out.json(line); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printGroupTable(gs *letters.Groups) error {
	rows := [][]string{{"COUNT", "FIRST", "LAST", "REASON", "CAUSE", "ERROR"}}
	for _, g := range gs.Largest(maxGroupRows) {
		reason, cause, text := g.Reason, g.ID, cmp.Or(display.Truncate(groupError(&g), maxErrorCell), "-")
		if g.Other() {
			reason, cause, text = "-", "-", "(all other errors)"
		}
		rows = append(rows, []string{strconv.Itoa(g.Count), formatTime(g.First), formatTime(g.Last), reason, cause, text})
	}
	return a.out.table(rows)
}
