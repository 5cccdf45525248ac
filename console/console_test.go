package console

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

var changeRoutes = []string{"replay", "delete", "edit", "pause", "resume", "retry", "retire", "cancel", "stop", "outbox-retry", "outbox-discard"}

func TestNewNamesWhatIsWrong(t *testing.T) {
	s := newScene(t, Config{})
	for want, cfg := range map[string]Config{"Config.Queues, Config.Service or": {}, "is empty": {Queues: []string{"q", ""}}} {
		if _, err := New(s.conn, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := New(nil, Config{Queues: []string{"q"}}); err == nil {
		t.Error("it takes a nil Conn")
	}
}

func TestNothingChangesWithoutPermissionAPostAndTheSameSite(t *testing.T) {
	s := newScene(t, Config{})
	s.fail(envelope.Message{ID: "a"})
	target := func(route string) string {
		return link(route, s.get("letters?queue=q").query("export"), "count", "1", "force", "1", "name", "q")
	}
	for _, route := range changeRoutes {
		s.post(target(route)).is(http.StatusForbidden, "read-only")
	}
	s.restart(Config{Allow: func(r *http.Request) (string, bool) { return "bob", r.Header.Get("Role") == "on-call" }})
	for _, route := range changeRoutes {
		s.post(target(route)).is(http.StatusForbidden, "read-only")
		for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"} {
			r := newRequest(http.MethodPost, target(route), nil)
			r.Header = http.Header{"Role": {"on-call"}, name: {value}}
			s.do(r).is(http.StatusForbidden, "another site")
		}
		r := newRequest(http.MethodGet, target(route), nil)
		r.Header.Set("Role", "on-call")
		s.do(r)
	}
	if n := len(s.console.jobs.list()); n > 0 || len(s.messages("q.dlq")) != 1 {
		t.Errorf("it has made %d changes", n)
	}
	if !strings.Contains(s.logged(), `refused a change" action=delete operator=bob`) {
		t.Errorf("the log:\n%s", s.logged())
	}
}

func TestOnlyItsOwnQueuesCanBeReached(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.must(s.conn.DeclareQueue(t.Context(), "other", broker.QueueOptions{}))
	for _, route := range []string{"queue", "letters", "letter", "export", "download", "confirm", "edit", "retire"} {
		s.get(route+"?queue=other&action=replay").is(http.StatusNotFound, "does not show that queue")
	}
	for _, route := range []string{"reread", "replay", "delete", "pause", "resume", "retry", "retire"} {
		s.post(route+"?queue=other").is(http.StatusNotFound, "does not show that queue")
	}
}

func TestEveryAnswerHasThePolicyAndEveryPrefixWorks(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	for target, status := range map[string]int{"": 200, "workers": 200, "base.css": 200, "live.js": 200, "nothing": 404, "pause": 405, "queue?%zz": 400, "scheduled": 404, "outbox": 404, "outbox-discard?seq=1": 404} {
		if h := s.get(target).is(status).Header(); !strings.HasPrefix(h.Get("Content-Security-Policy"), "default-src 'none';") || h.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%q has the headers %v", target, h)
		}
	}
	for _, prefix := range []string{"/ops", "/ops/"} {
		w := httptest.NewRecorder()
		http.StripPrefix(prefix, s.console).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/ops/pause?queue=q", nil))
		if to := w.Header().Get("Location"); !strings.HasPrefix(to, "./queue?") {
			t.Errorf("without %q it leads to %q", prefix, to)
		}
	}
}

func TestQueuesWithOddNames(t *testing.T) {
	const name = `a/b?c#d&e "f" <g> é`
	s := newScene(t, Config{Queues: []string{name}})
	s.must(s.conn.DeclareQueue(t.Context(), name, broker.QueueOptions{}))
	s.must(s.console.monitor.Refresh(t.Context()))
	s.get(link("queue", s.get("").query("queue"))).is(http.StatusOK, "<h1>"+name)
}

func TestBadInputChangesNothing(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{ID: "a"}, envelope.Message{ID: "b"})
	all := s.get("letters?queue=q").query("export")
	for _, c := range []struct {
		name, value string
		status      int
		want        string
	}{
		{"rate", "fast", 400, "such as 100"}, {"rate", "0", 400, "such as 100"}, {"rate", "NaN", 400, "such as 100"}, {"rate", "1,5", 400, "0.5"},
		{"count", "1", 409, "more than you confirmed"}, {"count", "", 409, "more than you confirmed"},
		{"end", "", 400, "No letter is selected"}, {"n", "x", 400, "not the number"}, {"n", "-1", 409, "no longer there"},
		{"after", "yesterday", 400, "is no time"}, {"within", "-1h", 400, "no length of time"},
		{"reading", "other", 409, "no longer at hand"}, {"reading", "", 409, "no longer at hand"},
	} {
		s.post(link("replay", all, "count", "2", c.name, c.value)).is(c.status, c.want)
	}
	one := s.get("letters?queue=q").query("letter")
	s.postEdit(link("edit", one), "file", strings.Repeat("x", maxUpload+1)).is(http.StatusBadRequest, "up to 16 MiB")
	s.postEdit(link("edit", one), "body", strings.Repeat("x", maxForm)).is(http.StatusRequestEntityTooLarge, "up to 16 MiB")
	if len(s.messages("q")) > 0 || len(s.messages("q.dlq")) != 2 {
		t.Fatal("it has replayed some")
	}
	s.get("letters?queue=q&page=99999999999999999999").is(http.StatusOK, "2 letters")

	s.post(link("replay", all, "count", "2", "rate", " 1000 ")).is(http.StatusOK, "Replayed 2 letters")
	s.post(link("replay", all, "count", "2")).is(http.StatusConflict, "no longer there") // the form, sent twice
	for _, want := range []string{"operator=alice", "action=replay queue=q", `what="Replay 2 letters of q, at 1000 a second"`, "count=2"} {
		if !strings.Contains(s.logged(), want) {
			t.Errorf("no %s in:\n%s", want, s.logged())
		}
	}
}

func TestAFormFromBeforeARestartChangesNothingButAnEditIsKept(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{ID: "a", Body: []byte("one\r\ntwo")}, envelope.Message{ID: "b"})
	list := s.get("letters?queue=q")
	s.restart(Config{Allow: allowAll})
	s.post(link("delete", list.query("export"), "count", "2")).is(http.StatusConflict, "no longer at hand")
	s.get(link("letter", list.query("letter"))).is(http.StatusOK, "<h1>a")

	s.broker.RefuseConnections(true)
	s.broker.DropConnections()
	s.until("it is down", func() bool { return !s.conn.Status().Connected })
	s.postEdit(link("edit", list.query("letter")), "body", "one\r\nthree").is(http.StatusServiceUnavailable, "not reachable", "one\r\nthree</textarea>")
	s.broker.RefuseConnections(false)
	s.until("it is back", func() bool { return s.conn.Status().Connected })
	s.restart(Config{Allow: allowAll})
	s.postEdit(link("edit", list.query("letter")), "body", "one\r\nthree").is(http.StatusOK, "kept its original")
	if got := s.messages("q"); len(got) != 1 || string(got[0].Body) != "one\r\nthree" {
		t.Errorf("it has replayed %v", got)
	}
}

func TestRedactionCannotBeSearchedAndIsNotReplayed(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll, Redact: func(l *dlx.Letter) {
		l.Body, l.Headers["token"] = bytes.ReplaceAll(l.Body, []byte("secret"), []byte("hidden")), "hidden"
	}})
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, _ = zip.Write([]byte("a secret"))
	s.must(zip.Close())
	s.fail(envelope.Message{ID: "a", Body: packed.Bytes(), ContentEncoding: "gzip", Headers: map[string]any{"token": "secret", "region": "north"}})
	for _, filter := range []string{"body=secret", "header=" + url.QueryEscape("token=secret")} {
		s.get("letters?queue=q&"+filter).is(http.StatusOK, "No letter matches")
	}
	one := s.get("letters?queue=q&body=hidden").query("letter")
	for _, route := range []string{"letter", "download", "edit", "export"} {
		if text := s.get(link(route, one)).is(http.StatusOK, "hidden").Body.String(); strings.Contains(text, "secret") {
			t.Errorf("%s shows it:\n%s", route, text)
		}
	}
	s.postEdit(link("edit", one), "header", "token", "value:token", "hidden", "header", "region", "value:region", "private").is(http.StatusOK, "kept its original")
	if m := s.messages("q")[0]; !bytes.Equal(m.Body, packed.Bytes()) || m.Headers["token"] != "secret" || m.Headers["region"] != "private" {
		t.Errorf("it has replayed %q, %v", m.Body, m.Headers)
	}
	if strings.Contains(s.logged(), "private") {
		t.Errorf("the log has a header's value:\n%s", s.logged())
	}
}

func TestAPanicInRedactShowsNothing(t *testing.T) {
	s := newScene(t, Config{Redact: func(l *dlx.Letter) { panic(string(l.Body)) }})
	s.fail(envelope.Message{Body: []byte("secret")})
	if a := s.get("letters?queue=q").is(http.StatusOK, "Redact function panicked"); strings.Contains(a.Body.String(), "secret") || len(s.messages("q.dlq")) != 1 {
		t.Error(a.Body)
	}
}

func TestOldReadingsAreDropped(t *testing.T) {
	s := newScene(t, Config{})
	s.fail(envelope.Message{ID: "a"})
	first := s.get("letters?queue=q").query("export")
	s.get(link("export", first)).is(http.StatusOK)
	for range maxReadings + 1 {
		s.post("reread?queue=q").is(http.StatusOK)
	}
	s.get(link("export", first)).is(http.StatusConflict, "no longer at hand")
}

func TestCloseStopsAReplayAndKeepsTheRestInOrder(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{ID: "a"}, envelope.Message{ID: "b"}, envelope.Message{ID: "c"})
	s.begin(link("replay", s.get("letters?queue=q").query("export"), "count", "3", "rate", "0.01"))
	s.until("one is replayed", func() bool { return len(s.messages("q")) == 1 })
	s.console.Close()
	if left := s.messages("q.dlq"); len(left) != 2 || left[0].ID != "b" || left[1].ID != "c" {
		t.Errorf("left are %v", left)
	}
	s.get("").is(http.StatusServiceUnavailable, "shutting down")
}
