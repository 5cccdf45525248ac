package browser_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ackq/ackq/dlx"
)

func TestReplayOneASelectionAndAGroup(t *testing.T) {
	s := newShop(t)
	all := []failure{declined(1), declined(2), declined(3), declined(4), timedOut(5), timedOut(6), declined(7)}
	for i := range all[1:] {
		all[i+1].ID = "same"
	}
	s.fail(all...)
	b := s.letters()
	b.follow("#letters", "order-1")
	b.follow("main", "Replay")
	b.follow("main", "Replay 1 letter")
	b.sees("#result", "Replayed 1 letter of payments")
	s.wantReplayed(1)

	// By keyboard: past the two causes, then the first and the third letter.
	b.follow("main", "Back")
	b.sees("#letters h2", "6 letters")
	b.lists("#read .badge")
	b.press("jjjxjjx")
	b.sees("#selected", "2 selected")
	b.look("letters-selected")
	b.follow("#selected", "Replay")
	b.follow("main", "Replay 2 letters")
	b.sees("#result", "Replayed 2 letters")
	s.wantReplayed(2, 4)

	b.follow("main", "Back")
	b.follow("#causes tr:has([title^=dial])", "Replay")
	b.sees("h1", "Replay 2 letters of payments?")
	b.look("confirm-replay")
	s.fail(timedOut(8)) // the operator has not seen it
	b.follow("main", "Replay 2 letters")
	b.sees("#result", "Replayed 2 letters")
	s.wantReplayed(5, 6)
	s.wantDead(3, 7, 8)
}

func TestALongReplayShowsProgressAndStops(t *testing.T) {
	s := newShop(t)
	var all []failure
	var numbers []int
	for n := range 200 {
		all, numbers = append(all, timedOut(n)), append(numbers, n)
	}
	s.fail(all...)
	b := s.letters()
	b.follow("#all", "Replay all 200")
	b.fill("rate", "4")
	b.follow("main", "Replay 200 letters")
	b.sees("h1", "at 4 a second")
	b.until("the bar has moved", func() bool { return eval[int](b, `document.querySelector("progress").value`) >= 5 })
	b.look("job-running")
	b.follow("main", "Stop")
	b.sees("#job", "stopped", "The rest is where it was")
	b.look("job-stopped")
	n := s.mq.Ready(t, "payments")
	if n < 5 || n == 200 {
		t.Fatalf("it has replayed %d", n)
	}
	s.wantReplayed(numbers[:n]...)
	s.wantDead(numbers[n:]...)
}

func TestExportAndDeleteBesideASecondOperator(t *testing.T) {
	s := newShop(t)
	s.fail(declined(1), timedOut(2), declined(3), declined(4))
	b, second := s.letters(), s.letters()
	b.follow("#causes tr:has([title^=order])", "Delete")
	b.sees("h1", "Delete 3 letters of payments?")
	b.look("confirm-delete")
	_, exported := b.download("main", "export them")
	var bodies []string
	for line := range strings.Lines(string(exported)) {
		var l dlx.Letter
		must(t, json.Unmarshal([]byte(line), &l))
		bodies = append(bodies, string(l.Body))
	}
	if !slices.Equal(bodies, orders(1, 3, 4)) {
		t.Fatalf("the export has %q", bodies)
	}

	second.follow("#letters", "order-3")
	second.follow("main", "Replay")
	second.follow("main", "Replay 1 letter")
	second.sees("#result", "Replayed 1 letter")
	s.wantReplayed(3)
	s.fail(declined(3)) // it fails again, and is then a letter that nobody has seen

	b.follow("main", "Delete 3 letters")
	b.sees("#result", "Deleted 2 letters of payments. It did not find 1 more")
	s.wantDead(2, 3)

	b.follow("main", "Back")
	b.lists(ids, "order-2", "order-3")
	b.click("[data-all]", "")
	b.follow("#selected", "Delete")
	b.follow("main", "Delete 2 letters")
	b.sees("#result", "Deleted 2 letters")
	b.follow("main", "Back")
	b.sees("main", "No dead letters")
	b.look("letters-none")
}

func TestEditAndReplay(t *testing.T) {
	s := newShop(t)
	binary := declined(3)
	binary.ContentType = "application/octet-stream"
	s.fail(declined(1), declined(2), binary)
	b := s.letters()
	b.follow("#letters", "order-2")
	b.follow("main", "Edit")
	b.follow("main", "Replay the edited letter")
	b.sees("[role=alert]", "changed nothing")
	b.fill("body", "{\"order\":2,\r\"name\":\"Zoë\"}")
	b.fill("value:region", "east")
	b.fill("new-name", "repaired-by")
	b.fill("new-value", "alice")
	b.look("edit")
	b.follow("main", "Replay the edited letter")
	b.sees("#done", "kept its original")
	b.lists(ids, "order-1", "order-3")
	d := s.mq.Take(t, "payments", 1)[0]
	if string(d.Body) != "{\"order\":2,\n\"name\":\"Zoë\"}" || d.MessageId != "order-2" || d.Headers["region"] != "east" || d.Headers["repaired-by"] != "alice" {
		t.Fatalf("it has replayed %q, %q, %v", d.Body, d.MessageId, d.Headers)
	}

	file := filepath.Join(t.TempDir(), "body.bin")
	must(t, os.WriteFile(file, []byte("\x00\xff\r\n"), 0o600))
	b.follow("#letters", "order-3")
	b.follow("main", "Edit")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("[name=file]"), []string{file}))
	b.click("[name=remove]", "")
	b.follow("main", "Replay the edited letter")
	b.lists(ids, "order-1")
	if d := s.mq.Take(t, "payments", 1)[0]; string(d.Body) != "\x00\xff\r\n" || d.Headers["region"] != nil {
		t.Fatalf("it has replayed %q, %v", d.Body, d.Headers)
	}

	b.follow(".tabs", "Originals")
	b.lists(ids, "order-2", "order-3")
	if got := s.dead("payments.originals.dlq"); !slices.Equal(got, orders(2, 3)) {
		t.Errorf("the originals are %q", got)
	}
}
