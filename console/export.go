package console

import (
	"bufio"
	"encoding/json"
	"mime"
	"net/http"
	"strconv"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// export writes the lines of "ackq dlq export".
func (c *Console) export(r *request) error {
	sel, err := c.selection(r)
	if err != nil {
		return err
	}
	attach(r.w, sel.Name+"-dead-letters.jsonl")
	out := bufio.NewWriter(r.w)
	lines := json.NewEncoder(out)
	if err = sel.reading.Each(sel.query, func(row letters.Row) error { return lines.Encode(row.Letter.Letter) }); err == nil {
		err = out.Flush()
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that the browser does not take a part for the whole
	}
	return nil
}

// download writes the body of one letter, decoded as its page shows it.
func (c *Console) download(r *request) error {
	l, err := c.shownLetter(r)
	if err != nil {
		return err
	}
	body, _ := letters.Decoded(&l.Message)
	extension := ".bin"
	if json.Valid(body) {
		extension = ".json"
	} else if display.IsText(body) {
		extension = ".txt"
	}
	attach(r.w, "letter-"+l.Ref.String()[:8]+extension)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = r.w.Write(body) // the browser has gone
	return nil
}

// attach makes the browser save the response, whatever it holds.
func attach(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
}
