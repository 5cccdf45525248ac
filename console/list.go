package console

import (
	"iter"
	"strconv"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// maxListPages bounds the work of a request, which reads all the pages before its own.
const maxListPages = 2000

// A listPage is one page of a list that is read from the database.
type listPage[Row any] struct {
	Rows           []Row
	Previous, Next string
}

// pageOf returns the page of items that r asks for. It keeps only their rows, so that large bodies do not add up.
func pageOf[Item, Row any](r *request, items iter.Seq2[Item, error], toRow func(Item) (Row, error)) (p listPage[Row], _ error) {
	number, _ := strconv.Atoi(r.Form.Get("page"))
	if number = min(max(number, 1), maxListPages); number > 1 {
		p.Previous = link(r.route, nil, "page", strconv.Itoa(number-1))
	}
	skip := (number - 1) * pageSize
	for item, err := range items {
		if err != nil {
			return p, err
		} else if skip--; skip >= 0 {
			continue
		} else if len(p.Rows) == pageSize {
			if number < maxListPages {
				p.Next = link(r.route, nil, "page", strconv.Itoa(number+1))
			}
			break
		}
		row, err := toRow(item)
		if err != nil {
			return p, err
		}
		p.Rows = append(p.Rows, row)
	}
	return p, nil
}

// preview returns a copy of the start of the body.
func preview(m *envelope.Message) string {
	body, _ := letters.Decoded(m)
	return display.Truncate(string(body[:min(len(body), 200)]), 120)
}

// ticked returns the values of the rows that are selected on a listPage.
func ticked(r *request, name string) ([]string, error) {
	values := r.Form[name]
	if len(values) == 0 || len(values) > pageSize {
		return nil, badRequest("Go back, and tick from 1 to %d messages.", pageSize)
	}
	return values, nil
}
