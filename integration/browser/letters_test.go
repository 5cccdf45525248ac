package browser_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

const ids = "#letters .lead a"

func TestCausesFiltersAndPages(t *testing.T) {
	s := newShop(t)
	var all []failure
	var numbers []int
	for n := 1; n <= 65; n++ {
		f := declined(n)
		switch {
		case n%13 == 0:
			f.cause = fmt.Sprintf("the ledger has no account 5f3a9c01-de2b-4c7e-9a10-%012d", n)
		case n%5 == 0:
			f = timedOut(n)
		case n == 64:
			f.cause = "unexpected end of JSON input"
		}
		all, numbers = append(all, f), append(numbers, n)
	}
	s.fail(all...)
	b := s.letters()
	b.lists("#causes .lead", "order #: the card of # was declined", "dial tcp #: i/o timeout", "the ledger has no account #", "unexpected end of JSON input")
	b.lists("#causes .n", "47", "12", "5", "1")
	b.follow("#pages", "Next")
	if got := b.texts(ids); len(got) != 15 || got[0] != "order-51" {
		t.Fatalf("the second page has %q", got)
	}
	b.look("letters")

	b.follow("#causes", "dial tcp")
	b.sees("#letters h2", "12 letters of 65")
	b.fill("type", "charge")
	b.follow("#filters", "Filter")
	b.lists(ids, "order-10", "order-20", "order-30", "order-40", "order-50", "order-60")
	b.fill("header", "region: north")
	b.follow("#filters", "Filter")
	b.lists(ids, "order-30", "order-60")
	b.press("/") // the driver also types it
	b.leads(func() { b.press("\b:60}\r") })
	b.lists(ids, "order-60")
	b.look("letters-filtered")

	// The URL works for a colleague, whose console has not read the letters.
	shared := parse(t, b.url())
	colleague := openTab(t, s.serve(s.conn, console.Config{Queues: []string{"payments"}})+"letters?"+shared.RawQuery)
	colleague.lists(ids, "order-60")

	b.follow("#filters", "Clear all")
	b.click("summary", "More filters")
	eval[string](b, `document.querySelector("[name=before]").value = "2020-01-01T00:00"`)
	b.follow("#filters", "Filter")
	b.sees("main", "No letter matches")
	b.look("letters-no-match")
	b.follow(".chips", "before")
	eval[bool](b, `document.querySelector("[name=within]").focus()`)
	b.press(kb.ArrowDown + kb.ArrowDown)
	b.follow("#filters", "Filter")
	b.sees("main", "within: 1h", "65 letters of 65")
	s.wantDead(numbers...)
}

func TestOneLetter(t *testing.T) {
	s := newShop(t)
	large := []byte(strings.Repeat("a long line of a report\n", 10_000))
	s.fail(declined(1), failure{"not a picture", envelope.Message{ID: "binary", Body: []byte("\x89PNG\r\n\x1a\n\x00\x00\xff")}},
		failure{"too long", envelope.Message{ID: "large", Body: large}})
	b := s.letters()
	b.follow("#letters", "order-1")
	b.sees("#error", "order 1: the card of buyer1@example.com was declined")
	b.sees("#history", "Published", "payments", "1 attempt failed", "Dead-lettered")
	b.sees("#headers", "region south")
	if body := eval[string](b, `document.querySelector("#body pre").textContent`); body != "{\n  \"order\": 1\n}" {
		t.Errorf("the body is shown as %q", body)
	}
	b.look("letter")

	b.follow(".crumbs", "Dead letters")
	b.follow("#letters", "binary")
	b.sees("#body", "binary", "89 50 4e 47 0d 0a 1a 0a")
	b.look("letter-binary")

	b.follow(".crumbs", "Dead letters")
	b.follow("#letters", "large")
	b.sees("#body footer", "only the start")
	if name, content := b.download("#body", "Download"); !bytes.Equal(content, large) || !strings.HasSuffix(name, ".txt") {
		t.Errorf("%s has %d bytes of %d", name, len(content), len(large))
	}
}

func TestMessageTextStaysText(t *testing.T) {
	s := newShop(t)
	const markup = `</textarea></pre></title>"'><img src=x onerror=console.log(1)><script>console.log(2)</script>`
	text := markup + "\u202e" + strings.Repeat("W", 120)
	s.fail(failure{text, envelope.Message{ID: text, Type: text, Headers: map[string]any{text: text}, Body: []byte(text)}}, declined(1))
	b := s.letters()
	for _, step := range [][3]string{{"letters", "#letters", "</textarea>"}, {"letter", "main", "Edit"}, {"edit", "main", "Cancel"}, {"letter", "main", "Delete"}, {"confirm", "main", "Delete 1"}, {"job", "header", "Activity"}} {
		b.sees("main", `</textarea></pre></title>`)
		if eval[bool](b, `document.querySelector("main :is(img, script)") != null`) || strings.Contains(b.text("main"), "\u202e") {
			t.Errorf("the page %s takes a message for markup", step[0])
		}
		b.look("markup-" + step[0])
		b.follow(step[1], step[2])
	}
	s.wantDead(1)
}

func TestReadOnlyAndRedacted(t *testing.T) {
	s := newShop(t)
	f := declined(1)
	f.Body, f.Headers["token"] = []byte(`{"card":"4111-secret"}`), "token-secret"
	s.fail(f)
	url := s.serve(s.conn, console.Config{Queues: []string{"payments"}, Redact: func(l *dlx.Letter) {
		l.Body, l.Headers["token"] = bytes.ReplaceAll(l.Body, []byte("4111-secret"), []byte("hidden")), "hidden"
	}})
	b := openTab(t, url+"letters?queue=payments")
	b.sees("header", "read-only")
	b.lists(ids, "order-1")
	_, exported := b.download("#all", "Export all")
	shown := b.text("main")
	b.follow("#letters", "order-1")
	b.sees("main", `"card": "hidden"`, "token hidden")
	_, downloaded := b.download("#body", "Download")
	shown += b.text("main") + string(exported) + string(downloaded)
	for _, unwanted := range []string{"secret", "Replay", "Delete", "Pause", "Retire"} {
		if strings.Contains(shown, unwanted) {
			t.Errorf("it shows %q:\n%s", unwanted, shown)
		}
	}
	b.open(url + "retire?queue=payments")
	b.sees("main", "read-only for you")
	b.look("read-only")
}

func TestAFormOnAnotherSiteChangesNothing(t *testing.T) {
	s := newShop(t)
	url := s.serve(s.conn, console.Config{Queues: []string{"payments"}, Allow: allowAlice})
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><form method="post" action="%sretire?queue=payments"><button>Go on</button></form>`, url)
	}))
	t.Cleanup(site.Close)
	b := openTab(t, site.URL)
	b.follow("form", "Go on")
	b.sees("main", "came from another site")
	if !s.mq.Exists(t, "payments") {
		t.Error("the queue was retired")
	}
}
