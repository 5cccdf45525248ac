package console

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// park puts letters straight into q.dlq, as other clients and the broker do.
func (s *scene) park(letters ...amqp.Publishing) {
	want := len(s.messages("q.dlq")) + len(letters)
	s.must(s.conn.WithChannel(s.Context(), func(ch *amqp.Channel) (err error) {
		for i := 0; i < len(letters) && err == nil; i++ {
			err = ch.Publish("", "q.dlq", false, false, letters[i])
		}
		return err
	}))
	s.until("they have arrived", func() bool { return len(s.messages("q.dlq")) == want })
}

// begin starts a job, and returns the URL of its page.
func (s *scene) begin(target string) string {
	w := httptest.NewRecorder()
	s.console.ServeHTTP(w, newRequest(http.MethodPost, target, nil))
	return w.Header().Get("Location")
}

func (a answer) lacks(unwanted ...string) {
	a.s.Helper()
	for _, text := range unwanted {
		if strings.Contains(a.Body.String(), text) {
			a.s.Errorf("%q is in:\n%s", text, a.Body)
		}
	}
}

func hideSecret(l *dlx.Letter) {
	l.Body, l.Error = bytes.ReplaceAll(l.Body, []byte("secret"), nil), strings.ReplaceAll(l.Error, "secret", "")
}

func TestAnUnreadableLetterIsNotQuotedAndCanBeDeleted(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll, Redact: hideSecret})
	s.park(amqp.Publishing{Headers: amqp.Table{"path": make([]any, 9000), "ackq-queue": "q", "ackq-attempt": int64(1), "ackq-error": "a secret"}})
	all := s.get("letters?queue=q").query("export")
	s.get(link("confirm", all, "action", "delete")).is(http.StatusOK, "allow-header-loss", "ackq dlq export").lacks("./export")
	s.post(link("delete", all, "count", "1")).is(http.StatusOK, "tick the box").lacks("secret")
	s.post(link("delete", all, "count", "1", "allow-header-loss", "on")).is(http.StatusOK, "Deleted 1 letter")
	if strings.Contains(s.logged(), "secret") {
		t.Error(s.logged())
	}
}

func TestABodyThatCannotBeDecodedIsHidden(t *testing.T) {
	s := newScene(t, Config{Redact: hideSecret})
	s.park(amqp.Publishing{ContentEncoding: "base64", Body: []byte("c2VjcmV0")})
	s.get(link("download", s.get("letters?queue=q").query("letter"))).is(http.StatusOK, "cannot be redacted").lacks("c2VjcmV0")
}

func TestAnEditDoesNotGuessAmongLettersThatLookAlike(t *testing.T) {
	cfg := Config{Allow: allowAll, Redact: func(l *dlx.Letter) { l.Body = nil }}
	s := newScene(t, cfg)
	s.park(amqp.Publishing{Body: []byte("first")}, amqp.Publishing{Body: []byte("second")})
	second := link("edit", s.get("letters?queue=q").query("letter"), "n", "1")
	s.restart(cfg)
	if s.postEdit(second, "type", "new").is(http.StatusConflict, "Several letters"); len(s.messages("q")) > 0 {
		t.Error("it has replayed one")
	}
}

func TestTheLettersOfARunningOrStoppedReplayAreNotCalledGone(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{ID: "a"}, envelope.Message{ID: "b"}, envelope.Message{ID: "c"})
	all, c := s.get("letters?queue=q").query("export"), s.get("letters?queue=q&id=c").query("letter")
	job := s.begin(link("replay", all, "count", "3", "rate", "0.01"))
	s.until("one is replayed", func() bool { return len(s.messages("q")) == 1 })
	s.get(link("letters", all)).is(http.StatusOK, "A change is running").lacks("No dead letters", "newer")
	s.post(strings.Replace(job, "job", "stop", 1)).is(http.StatusOK, "Replayed 1 letter")
	s.post(link("replay", all, "count", "3")).is(http.StatusConflict, "The letters have changed")
	s.postEdit(link("edit", c), "body", "new").is(http.StatusOK, "kept its original")
	if left := s.messages("q.dlq"); len(left) != 1 || left[0].ID != "b" {
		t.Errorf("left are %v", left)
	}
}

func TestASharedDeadLetterQueueIsCountedOnce(t *testing.T) {
	s := newScene(t, Config{})
	of := func(queue string) amqp.Publishing {
		return amqp.Publishing{Headers: amqp.Table{"ackq-queue": queue, "ackq-attempt": int64(1)}}
	}
	s.park(of("q"), of("other"), of("other"))
	s.must(s.conn.DeclareQueue(t.Context(), "other", broker.QueueOptions{}))
	s.restart(Config{Queues: []string{"other"}, DeadLetterQueues: map[string]string{"other": "q.dlq"}})
	s.get("").is(http.StatusOK, "<dt>Dead letters</dt><dd>3</dd>")
	list := s.get("letters?queue=q").is(http.StatusOK, "<strong>1 letter<")
	list.lacks("newer")
	s.park(of("q"))
	s.get(link("letters", list.query("export"))).is(http.StatusOK, "1 newer")
}

func TestTheSearchForAMissingLetterEnds(t *testing.T) {
	s := newScene(t, Config{Allow: allowAll})
	s.fail(envelope.Message{ID: "a"}, envelope.Message{ID: "b"})
	s.begin(link("replay", s.get("letters?queue=q").query("export"), "count", "2", "rate", "0.01")) // the next reading has to wait
	s.begin("reread?queue=q")
	s.do(newRequest(http.MethodGet, "letter?queue=q&ref=00000000&again=1", nil)).is(http.StatusOK, `data-live="./letter?again=1&`)
}

type growingService struct{ s *scene }

func (g growingService) Queues() []string {
	if _, err := g.s.broker.Messages("new"); err == nil {
		return []string{"new"}
	}
	return nil
}

func (growingService) Statuses() []health.Status { return nil }

func TestAQueueThatWasJustAddedIsFound(t *testing.T) {
	s := newScene(t, Config{})
	s.restart(Config{Service: growingService{s}})
	s.get("letters?queue=new").is(http.StatusNotFound)
	s.must(s.conn.DeclareQueue(t.Context(), "new", broker.QueueOptions{}))
	s.get("letters?queue=new").is(http.StatusOK, "No dead letters")
}
